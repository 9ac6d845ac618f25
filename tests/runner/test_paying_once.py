"""Nothing is paid for twice, and no picture is borrowed."""

import gzip
import json
import random
import shutil
import subprocess
import threading
from collections import Counter

import numpy as np
import pytest

from tests.support.chat_server import (
    DROP,
    ChatServer,
    answer,
    completion,
    failure,
    fingerprints_of,
    graded,
    prompt_of,
)
from tests.support.commands import BRAINTRACE
from tests.support.data import (
    A,
    B,
    C,
    D,
    closed,
    gzipped,
    nifti,
    noise,
    pixels,
    read_jsonl,
    study_files,
    summary,
    write_study,
)

IN_FLIGHT = 2
FAULTS = [
    failure(429),
    failure(503),
    failure(413),
    failure(400, "exceeds the available context size"),
    failure(429, "insufficient_quota"),
    failure(401),
    completion("", "insufficient_system_resource"),
    completion("") | {"error": {"code": 502}},
    (200, b"{garbage", {}),
    DROP,
]


def flags(server, out="run"):
    limits = ["--concurrency", IN_FLIGHT, "--judge-concurrency", IN_FLIGHT, "--retries", 0]
    return list(map(str, ["run", *server.as_model_and_judge, *limits, "--out", out]))


def move_scans(world, layout):
    shutil.rmtree(world.scans)
    for uid in (A, B, C, D):
        write_study(world.scans, uid, layout=layout)


class Unreliable:
    """Counts the good replies that it gives, which are the ones paid for."""

    def __init__(self, rng):
        self.rng, self.paid, self.lock = rng, Counter(), threading.Lock()
        self.command, self.replies_before_kill, self.fault_rate = None, float("inf"), 0

    def __call__(self, body):
        with self.lock:
            if self.rng.random() < self.fault_rate:
                return self.rng.choice(FAULTS)
            if graded(body) or "Question:" in prompt_of(body):
                self.paid[body["model"], prompt_of(body), str(fingerprints_of(body))] += 1
                self.replies_before_kill -= 1
            if self.replies_before_kill <= 0:
                self.command.kill()
        return answer(body)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_no_mix_of_faults_kills_and_moved_scans_changes_a_score_or_repeats_a_request(
    world, braintrace, seed
):
    rng = random.Random(seed)
    world.fill()
    with ChatServer(clean := Unreliable(rng)) as server:
        braintrace(*flags(server, "clean"), "--cache", "clean-cache")
    respond, kills = Unreliable(random.Random(seed)), 0
    for _ in range(4):
        respond.fault_rate = rng.choice([0, 0.1, 0.3])
        respond.replies_before_kill = rng.randint(3, 25)
        with ChatServer(respond) as server:  # on another port each time
            respond.command = subprocess.Popen([*BRAINTRACE, *flags(server)])
            ending = respond.command.wait(120)
        assert ending in (0, 2, 3, -9)
        kills += ending == -9
        if rng.random() < 0.6:
            move_scans(world, rng.choice(["zip", "folders", "merged", "patients"]))
        if rng.random() < 0.6:
            shutil.rmtree(world.cache, ignore_errors=True)
    respond.fault_rate, respond.replies_before_kill = 0, float("inf")
    with ChatServer(respond) as server:
        braintrace(*flags(server))
    assert summary(world.root / "run") == summary(world.root / "clean")
    assert respond.paid.keys() == clean.paid.keys()
    for role in "mj":
        repeats = sum(n for key, n in (respond.paid - clean.paid).items() if key[0] == role)
        assert repeats <= kills * IN_FLIGHT


def test_unzipping_costs_no_request_even_with_the_cache_gone(world, server, braintrace):
    world.fill()
    assert "have a saved reply" not in braintrace(*flags(server), "--dry-run")
    braintrace(*flags(server))
    server.requests.clear()
    move_scans(world, "folders")
    shutil.rmtree(world.cache)
    assert "26 of those requests have a saved reply" in braintrace(*flags(server), "--dry-run")
    assert "Asking again" not in braintrace(*flags(server)) and not server.requests
    assert "26 instances are already answered" in braintrace(*flags(server), "--dry-run")
    assert "has changed" not in (world.root / "run/report.html").read_text()


def test_a_changed_scan_is_announced_and_restoring_it_reuses_the_first_reply(
    world, server, braintrace
):
    world.fill([closed("x"), closed("y", (B,))])
    server.respond = lambda _: f"reply {len(server.requests)}"
    braintrace(*flags(server))
    first = read_jsonl(world.root / "run/records.jsonl")
    write_study(world.scans, A, {name: gzipped(nifti(noise("new"))) for name in study_files(A)})
    assert "about 1 saved reply: 1 because the images have changed" in braintrace(*flags(server))
    write_study(world.scans, A)
    braintrace(*flags(server))
    braintrace("score", "run")
    assert len(server.requests) == 3 and read_jsonl(world.root / "run/records.jsonl") == first


def in_two_members(raw):
    return gzip.compress(raw[:-4096], 0, mtime=0) + gzip.compress(raw[-4096:], 0, mtime=0)


@pytest.mark.parametrize("layout", ["folders", "zip"])
@pytest.mark.parametrize(
    ("ending", "pack"), [(".nii.gz", bytes), (".nii", bytes), (".nii.gz", in_two_members)]
)
def test_files_with_the_same_last_bytes_do_not_share_a_cached_image(world, layout, ending, pack):
    files = {}
    for name in (f"{A}_t2w-raw-axi", f"{A}_coreg_flair-raw-axi"):
        voxels = np.pad(noise(name), ((0, 0), (0, 0), (0, 4)))  # air above the head
        files[name + ending] = pack(nifti(voxels).to_bytes())
    write_study(world.fill([closed("x")], []).scans, A, files, layout)
    t2, flair = pixels(world.prepare())["x"][1]
    assert t2 != flair


def test_a_cached_listing_that_confuses_two_files_changes_no_image(world):
    expected = pixels(world.fill([closed("x")], [A], layout="folders").prepare())
    (path,) = world.cache.rglob("listing-2.json")
    root, stamp, series = json.loads(path.read_text())
    path.write_text(json.dumps([root, stamp, [[*row[:-1], "same"] for row in series]]))
    assert pixels(world.prepare()) == expected
