"""`braintrace run` on the stand-in list against its slowest stage; then submit and verify.

The model and the judge are servers on this machine, each as slow as it takes for its stage to
last --seconds. Rendering is first timed alone.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import stand_in_scans
from stand_in_items import write_items

from braintrace_eval.items import load_items

BRAINTRACE = (sys.executable, "-m", "braintrace_eval")
MODEL_CONCURRENCY, JUDGE_CONCURRENCY = 32, 8
# A process starts with its parent's peak memory, so the command reads its own from the kernel.
WITH_PEAK_MEMORY = """
import atexit, pathlib, re, braintrace_eval.cli
status = pathlib.Path("/proc/self/status")
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]) // 1024
atexit.register(lambda: print(f"Peak memory: {peak()} MB"))
braintrace_eval.cli.main()
"""


def _verdict(body: bytes) -> str:
    asked = json.loads(body)["messages"][-1]["content"]
    slots = json.loads(asked)["rubric_slots"] if asked.startswith("{") else []
    met = len(asked) % 3 > 0
    return json.dumps(
        {
            "required_fact_results": [{"fact": "The lesion is larger.", "met": met}],
            "slot_results": [{"slot_name": s["slot_name"], "criterion_met": met} for s in slots],
            "critical_errors": [],
            "unsupported_claims": [],
            "clinically_acceptable": met,
            "reasoning": "The answer was compared with the reference. " * 10,
        }
    )


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, respond: Callable[[bytes], str], latency: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.respond, self.latency = respond, latency
        self.replied_at: list[float] = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_POST(self) -> None:
        due = time.perf_counter() + self.server.latency
        text = self.server.respond(self.rfile.read(int(self.headers["content-length"])))
        reply = json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})
        time.sleep(max(0, due - time.perf_counter()))
        self.send_response(200)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())
        self.server.replied_at.append(time.perf_counter())

    def log_message(self, *_: object) -> None:
        pass


def _seconds(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True)
    return time.perf_counter() - start


def _measure(root: Path, seconds: float, rendering: float) -> None:
    references = [instance.reference for instance in load_items(str(root / "items")).instances]
    to_judge = sum(not reference.closed for reference in references)
    with (
        Server(lambda _: "A", seconds * MODEL_CONCURRENCY / len(references)) as model,
        Server(_verdict, seconds * JUDGE_CONCURRENCY / to_judge) as judge,
    ):
        start = time.perf_counter()
        whole = _seconds(
            *(sys.executable, "-c", WITH_PEAK_MEMORY, "run", "--out", root / "run"),
            *("--model", "m", "--base-url", model.url, "--concurrency", MODEL_CONCURRENCY),
            *("--judge", "j", "--judge-url", judge.url, "--judge-concurrency", JUDGE_CONCURRENCY),
        )
        for server in (model, judge):
            server.shutdown()
    stages = {
        "rendering": rendering,
        "model": len(model.replied_at) * model.latency / MODEL_CONCURRENCY,
        "judge": len(judge.replied_at) * judge.latency / JUDGE_CONCURRENCY,
    }
    print(
        f"{len(references):,} instances. Alone: "
        f"{', '.join(f'{stage} {alone:.1f} s' for stage, alone in stages.items())}. "
        f"The whole command: {whole:.1f} s, or {whole / max(stages.values()):.2f} times the "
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
        rendering = _seconds(*BRAINTRACE, "render")
        if arguments.evidence == "cached":
            stand_in_scans.swap_for_heavy_images(root)
            rendering = 0
        else:
            shutil.rmtree(root / "cache")
        os.sync()  # so that the run does not pay for writing all that out
        _measure(root, arguments.seconds, rendering)
        _seconds(*BRAINTRACE, "submit", root / "run", "--name", "m", "--out", root / "submission")
        _seconds(*BRAINTRACE, "verify", root / "submission")


if __name__ == "__main__":
    main()
