"""Compare a local model's throughput in a run with its throughput on requests held in memory.

The settings of `braintrace run` come from the environment, such as BRAINTRACE_ITEMS and
BRAINTRACE_SCANS. The run starts with an empty cache. Neither timing includes loading the model.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

from braintrace_eval.evidence import Selection
from braintrace_eval.items import CONFIGS
from braintrace_eval.models import Message, Request
from braintrace_eval.models.lm_eval_backend import LmEvalBackend, decoded
from braintrace_eval.runs import RunFolder
from braintrace_eval.runs.config import resolve
from braintrace_eval.workflows import run as running
from braintrace_eval.workflows.plan import Job


def _seconds_from_memory(model: LmEvalBackend, selection: Selection, max_tokens: int) -> float:
    requests = [
        Request(
            id_,
            (
                Message("system", each.system_prompt),
                Message("user", each.prompt, tuple(each.images)),
            ),
            max_tokens,
        )
        for id_, each in selection.prepare().items()
        if each.images
    ]
    alike = defaultdict(list)
    for request in requests:
        alike[model.batch_of(request)].append(request)
    size = model.batch_size
    batches = [own[at : at + size] for own in alike.values() for at in range(0, len(own), size)]
    ready = [(batch, decoded(batch)) for batch in batches]
    model.ask(*ready[0])  # the first call also warms the engine up
    start = time.perf_counter()
    for batch, images in ready:
        model.ask(batch, images)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--backend", default="hf-multimodal")
    parser.add_argument("--model-args", default="dtype=bfloat16,batch_size=4")
    parser.add_argument("--max-tokens", type=int, default=24)
    parser.add_argument("--sample", type=int, default=100)
    parser.add_argument("--image-cap", type=int, default=16)
    options = resolve(vars(parser.parse_args()) | {"judge": "none"})
    model = LmEvalBackend(options)
    with tempfile.TemporaryDirectory() as temporary:
        first, second = (
            Selection.of(options.replace(cache=Path(temporary, name)), CONFIGS)
            for name in ("first", "second")
        )
        from_memory = _seconds_from_memory(model, first, options.max_tokens)
        start = time.perf_counter()
        with mock.patch.object(running, "open_model", return_value=model):  # already loaded
            job = Job(
                options.replace(cache=Path(temporary, "second")), RunFolder(Path(temporary, "run"))
            )
            running.execute_job(job, running.JobContext())
        in_a_run = time.perf_counter() - start
    print(
        f"{len(second.instances)} instances: {from_memory:.1f} s from memory, "
        f"{in_a_run:.1f} s in a run, which has {from_memory / in_a_run:.2f} of the throughput."
    )


if __name__ == "__main__":
    main()
