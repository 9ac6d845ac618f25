"""Compare the time of `braintrace run` with the time of its slowest stage.

The run uses the stand-in item list, and is then submitted and verified. The model and the judge are
servers on this machine. Each server delays its replies so that its stage lasts --seconds. Rendering
is first timed alone.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import stand_in_scans
from measuring import Measured, braintrace
from stand_in_items import write_items
from stand_in_servers import Server, verdict

from braintrace_eval.items import load_items

MODEL_CONCURRENCY, JUDGE_CONCURRENCY = 32, 8


def _run(
    out: Path, *flags: object, model_latency: float = 0, judge_latency: float = 0
) -> tuple[Measured, Server, Server]:
    """Time one run against stand-in servers, and return the measurement and both servers.

    The servers are the model's and the judge's. Each has recorded the time of every reply.
    """
    with Server(lambda _: "A", model_latency) as model, Server(verdict, judge_latency) as judge:
        measured = braintrace(
            *("run", "--out", out, *flags),
            *("--model", "m", "--base-url", model.url, "--concurrency", MODEL_CONCURRENCY),
            *("--judge", "j", "--judge-url", judge.url, "--judge-concurrency", JUDGE_CONCURRENCY),
        )
        for server in (model, judge):
            server.shutdown()
    return measured, model, judge


def _measure(root: Path, seconds: float, rendering: float) -> None:
    references = [instance.reference for instance in load_items(str(root / "items")).instances]
    to_judge = sum(not reference.closed for reference in references)
    start = time.perf_counter()
    whole, model, judge = _run(
        root / "run",
        model_latency=seconds * MODEL_CONCURRENCY / len(references),
        judge_latency=seconds * JUDGE_CONCURRENCY / to_judge,
    )
    stages = {
        "rendering": rendering,
        "model": len(model.replied_at) * model.latency / MODEL_CONCURRENCY,
        "judge": len(judge.replied_at) * judge.latency / JUDGE_CONCURRENCY,
    }
    print(
        f"{len(references):,} instances. Alone: "
        f"{', '.join(f'{stage} {alone:.1f} s' for stage, alone in stages.items())}. "
        f"The whole command: {whole}; {whole.seconds / max(stages.values()):.2f} times the "
        f"slowest. The first answer came after {model.replied_at[0] - start:.1f} s, and the last "
        f"verdict after {judge.replied_at[-1] - start:.1f} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the share of the release")
    parser.add_argument("--seconds", type=float, default=240)
    parser.add_argument(
        "--evidence",
        choices=["tiny", "full-size", "cached"],
        default="tiny",
        help="render from tiny or full-size volumes, or send full-size images from the cache",
    )
    parser.add_argument("--scans", type=Path, help="real NIfTI files for the full-size volumes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        stand_in_scans.use_places_under(root)
        uids = write_items(root / "items", arguments.scale)
        if arguments.evidence == "full-size":
            studies = stand_in_scans.full_size_studies(arguments.scans)
        else:
            studies = stand_in_scans.tiny_studies(len(uids))
        stand_in_scans.write_mr_rate(root / "mr", uids, studies)
        _run(root / "first-run", "--sample", 1)  # this run compiles Python's bytecode
        shutil.rmtree(root / "cache")
        rendering = braintrace("render").seconds
        if arguments.evidence == "cached":
            stand_in_scans.swap_for_heavy_images(root)
            rendering = 0
        else:
            shutil.rmtree(root / "cache")
        os.sync()  # so that writing the test data to disk is not timed with the run
        _measure(root, arguments.seconds, rendering)
        braintrace("submit", root / "run", "--name", "m", "--out", root / "submission")
        braintrace("verify", root / "submission")


if __name__ == "__main__":
    main()
