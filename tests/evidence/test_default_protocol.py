"""By default, the side that a model sees is the patient's, at every door."""

import base64
import io

import datasets
import inspect_ai
import numpy as np
import pytest
from PIL import Image

import brainTRACE
from braintrace_eval.plugins.inspect import tasks
from tests.plugins.test_lm_eval import figures, simple_evaluate
from tests.support.chat_server import images_of
from tests.support.data import closed, gzipped, nifti, read_jsonl, write_study

STORAGES = ["RAS", "LAS", "LPS", "RPI", "ARS", "PSR"]
SIDES = {"template": "L1.3", "level": 1, "question": "Which side?", "options": ["left", "right"]}


@pytest.fixture(autouse=True)
def truth(world):
    """A bright block on each side, in each storage order."""
    rows = []
    for storage in STORAGES:
        for side, columns in (("left", slice(2, 8)), ("right", slice(16, 22))):
            uid = f"{storage}{side.upper()}".ljust(10, "2")
            voxels = np.full((24, 24, 24), 100, np.float32)
            voxels[columns, 9:15, 9:15] = 900
            scan = gzipped(nifti(voxels, storage=storage))
            write_study(world.scans, uid, {f"{uid}_flair-raw-axi.nii.gz": scan})
            own = {"gt_value": side, "patient_id_anon": uid, "sequences": ["flair"]}
            rows.append(closed(uid, [uid], **own, **SIDES))
    world.fill(rows, [])
    return {row["item_id"]: row["gt_value"] for row in rows}


def side_in(image):
    """As a radiologist reads it."""
    on_the_left, on_the_right = np.array_split(np.asarray(image.convert("L")), 2, axis=1)
    return "left" if on_the_right.mean() > on_the_left.mean() else "right"


def reader(given):
    return side_in(given.images[0])


def test_a_model_that_reads_the_side_is_correct_in_any_storage_order():
    by_default = brainTRACE.run(reader, out="default", report=False)
    as_the_paper = brainTRACE.run(reader, out="paper", protocol="paper", report=False)
    assert by_default["protocol"] == "corrected"
    assert by_default["headline"]["closed_broad_parsed"]["value"] == 1
    assert as_the_paper["headline"]["closed_broad_parsed"]["value"] < 0.7


def test_load_dataset(truth):
    rows = datasets.load_dataset("brainTRACE", "broad", split="test")
    assert {row["id"]: side_in(row["images"][0]) for row in rows} == truth


def test_lm_eval(server):
    server.respond = lambda body: side_in(images_of(body)[0])
    arguments = {"model": "m", "base_url": server.url}
    results = simple_evaluate("braintrace", arguments, ["brainTRACE_broad"])
    assert figures(results)["closed_broad_parsed"] == 1


def test_inspect(world, server, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(world.root / "inspect"))
    server.respond = lambda body: side_in(images_of(body)[0])
    model = inspect_ai.model.get_model("openai-api/local/m", base_url=server.url, api_key="x")
    (log,) = inspect_ai.eval(tasks.broad, model, log_dir="logs", display="none")
    assert log.results.scores[0].metrics["closed_broad_parsed"].value == 1


def test_render_and_export(world, braintrace, truth):
    braintrace("render")
    rendered = set(world.cache.rglob("*.png"))
    braintrace("export", "--format", "chat", "--out", "export")
    assert set(world.cache.rglob("*.png")) == rendered
    for request in read_jsonl(world.root / "export/chat.jsonl"):
        (url,) = (
            p["image_url"]["url"] for p in request["messages"][-1]["content"] if "image_url" in p
        )
        image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        assert side_in(image) == truth[request["id"]]
