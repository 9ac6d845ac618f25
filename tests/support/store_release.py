"""Has a release write one of each thing that users store, for `tests/data`.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/support/store_release.py release-COMMIT

The release's own test helpers make the inputs, and its command makes all the rest.
"""

import itertools
import json
import os
import shutil
import sys
from pathlib import Path

from tests.support import data
from tests.support.chat_server import (
    ChatServer,
    answer,
    completion,
    failure,
    graded,
    prompt_of,
    verdict,
)
from tests.support.commands import python, spawn
from tests.support.data import A, B, C, D, World, gzipped, nifti, noise, study_files, write_study

PIXELS = """
import hashlib, json
from braintrace_eval.evidence import Selection
from braintrace_eval.settings import Settings
settings = Settings.resolve(items="items", scans="cohort/scans.csv", cache="cache")
shown = Selection.of(settings, ("broad", "3D")).prepare()
images = {id_: b"".join(i.tobytes() for i in each.load().images) for id_, each in shown.items()}
hashes = {id_: hashlib.sha256(pixels).hexdigest() for id_, pixels in images.items()}
json.dump(hashes, open("pixels.json", "w"))
"""
FUNCTION = """
import brainTRACE
brainTRACE.run(lambda given: "A", name="f", out="function", config="3D", volumes=True, judge="none")
"""


def small_world(root, rows=None):
    world = World(root).fill(rows, studies=[])
    for uid, layout in zip((A, B, C, D), ("zip", "zip", "folders", "zip"), strict=True):
        files = {name: gzipped(nifti(noise(name, (5, 6, 4)))) for name in study_files(uid)}
        write_study(world.scans, uid, files, layout)
    return world


def serve(world, server):
    # No judge is named, so the release's default is recorded.
    os.environ |= world.environment | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "k"}
    (world.root / "server.txt").write_text(server.url)
    return ["run", "--model", "m", "--no-report", "--retries", 0, "--out"]


def store_1d03dff(root, server):
    run = serve(small_world(root), server)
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


def store_12a2752(root, server):
    """With one run of each kind that later releases would not make."""
    sequence = data.closed("sequence", template="L1.1", level=1)
    run = serve(small_world(root, [*data.standard_rows(), sequence]), server)
    replies = itertools.count()

    def labelled(body):
        return f"Answer: {answer(body)}" if "Options:" in prompt_of(body) else answer(body)

    def cut_off(body):
        is_long = "Options:" in prompt_of(body) and answer(body) == "A"
        return completion("<think>Let me see", "length") if is_long else answer(body)

    def swapped(body):
        is_late = "Question:" in prompt_of(body) and next(replies) >= 20
        return completion(answer(body)) | ({"model": "llama-70b"} if is_late else {})

    def lenient(body):
        return json.dumps(verdict(graded(body), True)) if graded(body) else answer(body)

    for respond in (labelled, cut_off, swapped, lenient):
        server.respond, name = respond, respond.__name__
        spawn(*run, name, "--concurrency", 1, *(["--judge", "lenient"] * (respond is lenient)))
        spawn("submit", name, "--name", name, "--out", f"submissions/{name}")
    server.respond = answer
    spawn(*run, "sampled", "--config", "broad", "--sample", 3)
    spawn(*run, "viewer", "--mode", "viewer", "--views", 2, "--config", "broad", "--judge", "none")
    spawn(*run, "twinned", "--judge", "none")
    spawn("ablate", "twinned", "--twins")
    spawn("ablate", "twinned", "--size", 4)
    spawn("leaderboard", "submissions", "--out", "site", "--judge", "board")
    spawn("demo", "--out", "demo")
    spawn("build", "--scans", "demo/cohort/scans.csv", "--out", "demo/own")
    shutil.copytree("demo/own/data", "built/data")
    spawn(*run, "on-built", "--items", "built", "--ablation", "no_image", "--sample", 2)
    for large in ("demo", "site/models", "twinned/report-images", "cache"):
        shutil.rmtree(large)


def store_12a2752_build(root, server):
    """A reviewed build folder with its cohort, and the pixels of each item."""
    from tests.support.planting import Ball, egg, plant, read_rows, save_rows

    steady = Ball((-25, -30, 10), 22)
    patients = {
        "MRN1": [[steady], [steady, Ball((28, 30, 10), 16)]],
        "MRN2": [[Ball((30, 0, 0), 15)]],
        "MRN3": [[Ball((30, 0, 0), 25)]],
    }
    plant(root / "cohort", patients, egg((2, 2, 3), (72, 84, 38)))
    build = ["build", "--scans", "cohort/scans.csv", "--cache", "cache", "--out", "items"]
    spawn(*build, "--train-share", 0.3)
    rows = read_rows("items/review.csv")
    for row in rows:
        if "broad_L3_2" in row["item_id"] and row["answer"] == "yes":
            row["decision"] = "reject"
        elif "broad_L2_3" in row["item_id"]:
            row["decision"] = "accept" if row["answer"] == "10 to 19 mm" else "reject"
    save_rows("items/review.csv", rows)
    spawn(*build)
    python("-c", PIXELS)
    for large in ("cache", "items/review-images"):
        shutil.rmtree(large)


def store_ffdefd2(root, server):
    """Store a study, and runs with their own prices, a cost limit and replies that were cut off."""
    run = serve(small_world(root), server)
    judged = ["--judge", "j", "--judge-url", server.url]
    prices = ["--price-in", 2, "--price-out", 8, "--judge-price-in", 1, "--judge-price-out", 1]
    spawn(*run, "priced", *judged, *prices, "--request", '{"top_p": 0.5}', "--name", "Priced")
    spawn(*run, "limited", *judged, *prices, "--max-cost", 0.09, "--concurrency", 1, expect=3)
    study = {"out": "study", "judge": "j", "judge_url": server.url, "config": "broad"}
    study["judges"] = [{"judge": "k", "judge_url": server.url}]
    study["models"] = [
        {"model": "a", "repeats": 2, "temperature": 0.7, "ablations": ["no_image"], "twins": True},
        {"model": "b"},
    ]
    Path("study.yaml").write_text(json.dumps(study))
    spawn("study", "study.yaml")

    def musing(body):
        if graded(body) or "Question:" not in prompt_of(body):
            return answer(body)
        guess = f"Let me look. The answer is {answer(body)}\nWait, that cannot be"
        return completion(guess, "length")

    server.respond = musing
    spawn(*run, "musing", *judged)
    spawn("submit", "musing", "--name", "musing", "--out", "submissions/musing")
    python("-c", FUNCTION.replace("volumes=True, ", "report=False, "))
    for large in (*Path().rglob("report-images"), "cache", "study/comparison"):
        shutil.rmtree(large)
    for page in list(Path().rglob("report.html")):
        page.unlink()
    for path in Path().rglob("*.json"):
        path.write_text(path.read_text().replace(str(root), "/gone"))


def store_ffdefd2_build(root, _):
    """A list of registered visits with its cohort, its pixels, and a run on its volumes."""
    from tests.support.planting import Ball, egg, moved, save_cohort, turn, with_balls

    brain = egg((2, 2, 3), (72, 84, 38))
    before, after = (with_balls(brain, [Ball((-28, 12, 18), size)]) for size in (12, 24))
    after = [moved(image, turn([4, 0, -3], [5, -4, 6])) for image in after]
    save_cohort(root / "cohort", {"MRN1": [before, after]})
    spawn("build", "--scans", "cohort/scans.csv", "--cache", "cache", "--out", "items")
    python("-c", PIXELS)
    places = {"ITEMS": "items", "SCANS": "cohort/scans.csv", "CACHE": "cache"}
    function = FUNCTION.replace("volumes=True, ", "volumes=True, report=False, ")
    python("-c", function, env={f"BRAINTRACE_{name}": path for name, path in places.items()})
    for large in ("cache", "items/review-images"):
        shutil.rmtree(large)
    for path in Path().rglob("*.json"):
        path.write_text(path.read_text().replace(str(root), "/gone"))


def main(root):
    root.mkdir()
    os.chdir(root)
    with ChatServer() as server:
        stores = {
            "release-1d03dff": store_1d03dff,
            "release-12a2752": store_12a2752,
            "release-12a2752-build": store_12a2752_build,
            "release-ffdefd2": store_ffdefd2,
            "release-ffdefd2-build": store_ffdefd2_build,
        }
        stores[root.name](root, server)
    shutil.make_archive(str(root), "gztar", root)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
