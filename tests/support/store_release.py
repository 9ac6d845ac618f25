"""Has a release write one of each thing that users store, for `tests/data`.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/support/store_release.py FOLDER

The release's own test helpers make the inputs, and its command makes all the rest.
"""

import os
import shutil
import sys
from pathlib import Path

from tests.support.chat_server import ChatServer, answer, failure, prompt_of
from tests.support.commands import python, spawn
from tests.support.data import A, B, C, D, World, gzipped, nifti, noise, study_files, write_study

FUNCTION = """
import brainTRACE
brainTRACE.run(lambda given: "A", name="f", out="function", config="3D", volumes=True, judge="none")
"""


def main(root):
    root.mkdir()
    os.chdir(root)
    world = World(root).fill(studies=[])
    for uid, layout in zip((A, B, C, D), ("zip", "zip", "folders", "zip"), strict=True):
        files = {name: gzipped(nifti(noise(name, (5, 6, 4)))) for name in study_files(uid)}
        write_study(world.mr_rate, uid, files, layout)
    with ChatServer() as server:
        # No judge is named, so the release's default is recorded.
        os.environ |= world.environment | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "k"}
        (root / "server.txt").write_text(server.url)
        run = ["run", "--model", "m", "--no-report", "--retries", 0, "--out"]
        spawn(*run, "finished")
        spawn(*run, "corrected", "--protocol", "corrected", "--config", "case")
        spawn(*run, "leaked", "--show-column", "item_id", "--config", "3D")
        spawn("submit", "finished", "--name", "m", "--out", "submission")
        python("-c", FUNCTION, env={"BRAINTRACE_CACHE": "other-cache"})
        spawn("demo", "--out", "demo")
        shutil.copytree("demo/items/data", "built/data")
        spawn(*run, "on-built", "--items", "built", "--ablation", "no_image", "--sample", 2)
        server.respond = lambda body: failure(500) if "step_2" in prompt_of(body) else answer(body)
        spawn(*run, "unfinished", expect=3)
    for large in ("demo", "other-cache", "function/report-images"):
        shutil.rmtree(large)
    shutil.make_archive(str(root), "gztar", root)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
