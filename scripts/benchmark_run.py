"""A list of the release's size: the warm start, lm-eval's memory, and a whole run."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

import numpy as np
import stand_ins

from braintrace_eval.imaging.png import encode_png

MR_RATE_STUDIES = 98_334
WARM_START = """
import time, datasets, braintrace_eval.plugins.builder, pyarrow.parquet
start = time.perf_counter()
rows = len(datasets.load_dataset("brainTRACE", "broad", split="test"))
print(f"load_dataset, broad ({rows} rows): {time.perf_counter() - start:.2f} s")
"""
LM_EVAL_MEMORY = """
import resource, sys, lm_eval, lm_eval.api.model, lm_eval.tasks

class Reader(lm_eval.api.model.LM):
    MULTIMODAL, loglikelihood, loglikelihood_rolling = True, None, None

    def generate_until(self, requests):
        self.images = sum(len(list(request.args[2]["visual"])) for request in requests)
        return ["A"] * len(requests)

manager = lm_eval.tasks.TaskManager(
    include_defaults=False, metadata={"braintrace": {"judge": "none"}}
)
model, limit = Reader(), int(sys.argv[1])
lm_eval.simple_evaluate(model, tasks=["brainTRACE_3D"], limit=limit, task_manager=manager)
print(f"lm-eval, {model.images} images: {resource.getrusage(0).ru_maxrss / 1024:.0f} MB")
"""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    latency: ClassVar[float]
    spans: ClassVar[list[tuple[float, float]]] = []

    def do_POST(self) -> None:
        arrived = time.perf_counter()
        self.rfile.read(int(self.headers["content-length"]))
        time.sleep(max(0, arrived + self.latency - time.perf_counter()))
        reply = json.dumps({"choices": [{"message": {"content": "A"}, "finish_reason": "stop"}]})
        self.send_response(200)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())
        self.spans.append((arrived, time.perf_counter()))

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


def _fill_cache(root: Path) -> None:
    """From tiny volumes; each image is then swapped for one of a real image's weight."""
    stand_ins.write_items(root / "items", 1)
    rng = np.random.default_rng(0)
    study = {
        name: stand_ins.packed(rng.random((8, 8, 16), np.float32), np.eye(4))
        for name in stand_ins.SERIES
    }
    stand_ins.write_mr_rate(
        root / "mr", [stand_ins.study_id(n) for n in range(MR_RATE_STUDIES)], [study]
    )
    subprocess.run([sys.executable, "-m", "braintrace_eval", "render"], check=True)
    image = encode_png(rng.integers(0, 3, (512, 512), np.uint8))
    print(f"Each image weighs {len(image) / 1000:.0f} kB.")
    for number, path in enumerate(list((root / "cache").rglob("*.png"))):
        original = root / f"{number // 10_000}.png"
        if not original.exists():
            original.write_bytes(image)
        path.unlink()
        os.link(original, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0.5)
    parser.add_argument("--concurrency", type=int, default=32)
    arguments = parser.parse_args()
    Handler.latency = arguments.latency
    with tempfile.TemporaryDirectory() as temporary, Server(("127.0.0.1", 0), Handler) as server:
        root = Path(temporary)
        places = {
            "BRAINTRACE_ITEMS": "items",
            "BRAINTRACE_MR_RATE": "mr",
            "BRAINTRACE_CACHE": "cache",
            "HF_HOME": "hf",
        }
        os.environ |= {name: str(root / place) for name, place in places.items()}
        _fill_cache(root)
        for _ in range(3):  # the first also writes the Arrow table
            subprocess.run([sys.executable, "-c", WARM_START], check=True)
        for limit in ("120", "1200"):
            subprocess.run([sys.executable, "-c", LM_EVAL_MEMORY, limit], check=True)

        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = (
            f"run --model m --base-url http://127.0.0.1:{server.server_port}/v1 --judge keywords"
        )
        command = [
            sys.executable,
            "-m",
            "braintrace_eval",
            *flags.split(),
            "--out",
            str(root / "run"),
        ]
        start = time.perf_counter()
        run = subprocess.Popen(
            [*command, "--concurrency", str(arguments.concurrency)], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(run.pid, 0)
        whole = time.perf_counter() - start
        server.shutdown()
        asking = max(end for _, end in Handler.spans) - min(begin for begin, _ in Handler.spans)
        ideal = len(Handler.spans) * arguments.latency / arguments.concurrency
        print(
            f"Exit code {os.waitstatus_to_exitcode(status)}. "
            f"{len(Handler.spans)} requests in {asking:.1f} s: "
            f"{ideal / asking:.1%} of ideal. "
            f"The whole command took {whole:.1f} s ({ideal / whole:.1%}) "
            f"and {usage.ru_maxrss / 1024:.0f} MB."
        )


if __name__ == "__main__":
    main()
