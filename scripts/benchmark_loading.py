"""Measure the dataset's loading time with a full cache, and lm-eval's memory.

The item list is as large as the released list.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import stand_in_scans
from stand_in_items import study_id, write_items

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


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        stand_in_scans.use_places_under(root)
        write_items(root / "items")
        uids = list(map(study_id, range(MR_RATE_STUDIES)))
        stand_in_scans.write_mr_rate(root / "mr", uids, stand_in_scans.tiny_studies(1))
        subprocess.run([sys.executable, "-m", "braintrace_eval", "render"], check=True)
        stand_in_scans.swap_for_heavy_images(root)
        for _ in range(3):  # the first load also writes the Arrow table
            subprocess.run([sys.executable, "-c", WARM_START], check=True)
        for limit in ("120", "1200"):
            subprocess.run([sys.executable, "-c", LM_EVAL_MEMORY, limit], check=True)


if __name__ == "__main__":
    main()
