"""A local model's throughput in a run, against the same engine fed the same requests from memory.

It takes `braintrace run`'s settings from the environment, such as BRAINTRACE_ITEMS and
BRAINTRACE_SCANS. The run starts from an empty cache. Loading the model is left out of both.
"""

import argparse
import tempfile
import time
from pathlib import Path

from braintrace_eval.evidence import Selection
from braintrace_eval.items import CONFIGS
from braintrace_eval.models import Message, ModelOptions, Request
from braintrace_eval.models.lm_eval_backend import LmEvalBackend, decoded
from braintrace_eval.runner import Runner
from braintrace_eval.runs import RunFolder
from braintrace_eval.settings import Settings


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
    batches = list(map(decoded, model.batches(requests)))
    list(model.ask(*batches[0]))  # the first call also warms the engine up
    start = time.perf_counter()
    for batch in batches:
        list(model.ask(*batch))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--backend", default="hf-multimodal")
    parser.add_argument("--model-args", default="dtype=bfloat16,batch_size=4")
    parser.add_argument("--max-tokens", type=int, default=24)
    parser.add_argument("--sample", type=int, default=100)
    parser.add_argument("--image-cap", type=int, default=16)
    of_model, others = ModelOptions.separate(vars(parser.parse_args()))
    options = ModelOptions(**of_model)
    model = LmEvalBackend(options)
    with tempfile.TemporaryDirectory() as temporary:
        first, second = (
            Selection.of(
                Settings.resolve(**others, judge="none", cache=Path(temporary, name)), CONFIGS
            )
            for name in ("first", "second")
        )
        from_memory = _seconds_from_memory(model, first, options.max_tokens)
        start = time.perf_counter()
        with Runner.open(RunFolder(Path(temporary, "run")), second, options) as runner:
            runner.run(model, {}, settle_pending=False)
        in_a_run = time.perf_counter() - start
    print(
        f"{len(second.instances)} instances: {from_memory:.1f} s from memory, "
        f"{in_a_run:.1f} s in a run, which has {from_memory / in_a_run:.2f} of the throughput."
    )


if __name__ == "__main__":
    main()
