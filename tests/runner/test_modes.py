"""Cases as conversations, and the viewer."""

import json
import re
import subprocess

import numpy as np
import pytest
from datasets import load_dataset
from playwright.sync_api import expect

import brainTRACE
from braintrace_eval.evidence.viewer.tool import view_asked_for
from braintrace_eval.evidence.viewer.volumes import ViewerVolumes
from tests.support.chat_server import (
    DROP,
    answer,
    calling,
    completion,
    failure,
    graded,
    images_of,
    prompt_of,
)
from tests.support.commands import BRAINTRACE
from tests.support.data import (
    SECRET,
    A,
    B,
    C,
    D,
    case,
    closed,
    gzipped,
    nifti,
    noise,
    read_jsonl,
    summary,
    write_study,
)
from tests.support.planting import Ball, plant, read_rows, save_rows

VIEW = {"study": "TP0", "sequence": "flair", "plane": "axial", "position": 0.25}


def flags(server, mode, *more):
    return [
        "run",
        *server.as_model_and_judge,
        "--mode",
        mode,
        "--out",
        "run",
        "--retries",
        "0",
        *map(str, more),
    ]


def sent(server):
    return [body for body in server.requests if body["model"] == "m"]


def said(body):
    return [m["content"] for m in body["messages"] if m["role"] == "assistant"]


def images_in(body):
    return [
        i for m in body["messages"] if m["role"] == "user" for i in images_of({"messages": [m]})
    ]


def in_turn(*replies):
    """The model gives these, one for each reply of its own that it sees."""
    return lambda body: replies[len(said(body))] if body["model"] == "m" else answer(body)


@pytest.mark.parametrize("protocol", ["paper", "corrected"])
def test_a_step_sees_earlier_answers_and_each_image_once(world, server, braintrace, protocol):
    world.fill([case("c"), closed("x")])
    texts = ["GOOD 1", "GOOD 2", "bad 3", "bad 4", "GOOD 5", "bad 6"]
    server.respond = in_turn(*(f"<think>private</think>{text}" for text in texts))
    printed = braintrace(*flags(server, "conversation", "--protocol", protocol, "--image-cap", 10))
    last = max(sent(server), key=lambda body: len(body["messages"]))
    assert said(last) == texts[:5] and len(sent(server)) == 7
    pixels = [image.tobytes() for image in images_in(last)]
    assert 9 <= len(pixels) == len(set(pixels)) <= 10
    assert not re.search(f"private|{SECRET}|has increased|criterion", json.dumps(sent(server)))
    # After a pass: 2 passes, 3 and 6 fail. After a failure: 4 fails, 5 passes.
    carried = summary(world.root / "run")["carry_over"]
    assert {name: (f["value"], f["n"]) for name, f in carried.items()} == {
        "after_passed": (pytest.approx(1 / 3), 3), "after_failed": (0.5, 2),
    }  # fmt: skip
    assert "Mode conversation" in printed and "at most 10 images in all" in printed
    assert "mode conversation" in braintrace("submit", "run", "--name", "m", "--out", "s", expect=2)


def test_a_pending_case_step_blocks_later_steps_and_a_new_answer_invalidates_them(
    world, server, braintrace
):
    world.fill([case("c")])
    filtered = completion("", "content_filter")
    server.respond = in_turn("1", filtered, failure(500))
    braintrace(*flags(server, "conversation"), expect=3)
    records = read_jsonl(world.root / "run/records.jsonl")
    assert [r["status"] for r in records] == ["scored", "rejected", *["error"] * 4]
    assert "an earlier step is pending" in records[3]["note"]
    server.respond = in_turn(*"123456")
    braintrace(*flags(server, "conversation"))
    server.requests.clear()
    assert "an earlier step" in braintrace(*flags(server, "conversation", "--retry-rejected"))
    assert [said(body) for body in sent(server)] == [list("12345"[:n]) for n in range(1, 6)]


@pytest.mark.parametrize("mode", ["conversation", "viewer"])
@pytest.mark.slow
def test_a_kill_repeats_only_the_turn_in_flight(world, server, braintrace, mode):
    world.fill([case("c")] if mode == "conversation" else [closed("x")])
    replies = list("123456") if mode == "conversation" else [*[calling(VIEW)] * 5, "A"]

    def killing(body):
        if len(said(body)) == 3:
            command.kill()
            return DROP
        return in_turn(*replies)(body)

    server.respond = killing
    command = subprocess.Popen([*BRAINTRACE, *flags(server, mode)])
    assert command.wait(120) == -9
    server.respond = in_turn(*replies)
    assert "other settings" in braintrace(*flags(server, mode, "--max-tokens", 9), expect=2)
    braintrace(*flags(server, mode))
    assert [len(said(body)) for body in sent(server)] == [0, 1, 2, 3, 3, 4, 5]
    assert sent(server)[3] == sent(server)[4]


def test_a_function_gets_the_conversation_as_history(world):
    world.fill([case("c")])
    inputs = []
    brainTRACE.run(
        lambda given: inputs.append(given) or f"answer {len(inputs)}",
        name="f",
        out="run",
        mode="conversation",
        judge="none",
    )
    assert [each.reply for each in inputs[2].history] == ["answer 1", "answer 2"]
    assert [bool(given.images) for given in inputs] == [True, True, True, False, False, False]
    assert "step_1" in inputs[5].history[0].prompt and "final_step" in inputs[5].prompt


@pytest.mark.parametrize("storage", ["RAS", "PSR", "LPI"])
def test_a_view_matches_the_slice_of_the_corrected_protocol(world, server, braintrace, storage):
    world.fill(
        [closed("x", sequences=["flair"], input_planes=["coronal"], rule="multi_plane_stack")], []
    )
    files = {
        f"{A}_flair-raw-axi.nii.gz": gzipped(nifti(noise("head", (20, 25, 9)), (1, 1, 3), storage))
    }
    write_study(world.scans, A, files)
    server.respond = in_turn(
        calling(VIEW | {"plane": "Coronal", "sequence": "FLAIR", "position": "0.5"}), "A"
    )
    braintrace(*flags(server, "viewer", "--cache", "own"))
    write_study(
        world.scans,
        A,
        {name: gzipped(nifti(noise("head", (20, 25, 9)), (1, 1, 3))) for name in files},
    )
    (viewed,), (drawn,) = (
        images_in(sent(server)[-1]),
        world.prepare(protocol="corrected")["x"].load().images,
    )
    assert np.array_equal(viewed, drawn)
    assert A not in json.dumps(server.requests) and "raw" not in prompt_of(sent(server)[0])


def test_bad_calls_get_errors_and_images_and_turns_are_bounded(world, server, braintrace):
    world.fill([closed("x", (A, B))])
    bad = [
        VIEW | {"study": A},
        VIEW | {"sequence": "swi"},
        VIEW | {"plane": 1},
        VIEW | {"position": 50},
        "{",
        "[]",
    ]
    server.respond = in_turn(calling(*bad), calling(*[VIEW] * 5), "A")
    braintrace(*flags(server, "viewer", "--views", 3))
    last = sent(server)[-1]
    results = [m["content"] for m in last["messages"] if m["role"] == "tool"]
    expected = [
        "TP0, TP1",
        "flair, t1w, t2w",
        "axial",
        "from 0 to 1",
        "JSON",
        "JSON",
        *["follows"] * 3,
        *["no views"] * 2,
    ]
    assert all(words in result for words, result in zip(expected, results, strict=True))
    assert len(images_in(last)) == 3 and last["tool_choice"] == "none"
    braintrace("score", "run")
    assert summary(world.root / "run")["by_views"]["closed_broad"]["3–4"]["value"] == 1

    server.requests.clear()
    server.respond = lambda _: calling(VIEW, name="look")
    braintrace(*flags(server, "viewer", "--views", 3, "--out", "stubborn"))
    (record,) = read_jsonl(world.root / "stubborn/records.jsonl")
    assert (len(sent(server)), record["exact_match"], record["views_used"]) == (7, False, 0)


def test_an_unparsed_call_or_a_damaged_scan_is_pending(world, server, braintrace):
    world.fill([closed("x")])
    server.respond = in_turn('<tool_call>{"name": "view", "arguments": {}}</tool_call>')
    assert "tool parser" in braintrace(*flags(server, "viewer"), expect=3)
    write_study(world.scans, A, {f"{A}_flair-raw-axi.nii.gz": gzipped(nifti(noise("x")))[:-99]})
    server.respond = in_turn(calling(VIEW), "A")
    assert "damaged" in braintrace(*flags(server, "viewer", "--settle-pending"), expect=3)


def test_anthropic_gets_its_thinking_back_with_results_before_images(world, provider, braintrace):
    world.fill([closed("x")])
    provider.respond = in_turn(calling(VIEW, VIEW), calling(VIEW), completion("A"))
    served = [
        "--backend",
        "anthropic",
        "--model",
        "m",
        "--base-url",
        provider.url,
        "--judge",
        "none",
    ]
    braintrace("run", *served, "--mode", "viewer", "--views", 3, "--out", "run")
    last = provider.requests[-1]
    assert [
        (m["role"], [block["type"] for block in m["content"]]) for m in last["messages"][1:3]
    ] == [
        ("assistant", ["thinking", "tool_use", "tool_use"]),
        ("user", ["tool_result", "tool_result", *["text", "image_url"] * 2, "text"]),
    ]
    assert last["tools"][0]["input_schema"]["required"] and last["tool_choice"] == {"type": "none"}


def test_the_viewer_finds_a_lesion_that_the_middle_slice_misses(world, braintrace, page):
    sides = {"a": ("left", (-28, 10, 30)), "b": ("right", (28, -20, -28))}
    table = plant(
        world.root / "cohort", {name: [[Ball(at, 16)]] for name, (_, at) in sides.items()}
    )
    save_rows(table, [row | {"mask": ""} for row in read_rows(table)])
    seen = [{"study_uid": "v0", "present": True, "quote": "A mass."}]
    findings = (
        {"patient_uid": n, "what": "mass", "side": s, "observations": seen}
        for n, (s, _) in sides.items()
    )
    (world.root / "found.jsonl").write_text("\n".join(map(json.dumps, findings)))
    braintrace("build", "--scans", table, "--findings", "found.jsonl", "--out", "items")

    def scrolls(given):
        for image in given.images:
            _, columns = np.nonzero(np.asarray(image) == 255)  # only a lesion is white
            if len(columns):
                return "left" if columns.mean() > image.width / 2 else "right"
        return (
            VIEW | {"position": 0.25 + 0.25 * len(given.history)} if given.can_view else "midline"
        )

    def side_accuracy(**how):
        result = brainTRACE.run(scrolls, scans=table, judge="none", **how)
        return result["breakdowns"]["closed_broad"]["template"]["L1.3"]["value"]

    assert side_accuracy(out="fixed") == 0
    assert side_accuracy(out="short", mode="viewer", views=2) == 0.5
    assert side_accuracy(out="run", mode="viewer", views=4) == 1
    assert "modes differ" in braintrace("compare", "fixed", "run")
    assert (
        brainTRACE.ablate("run", model=scrolls, twins=True)["twins"]["mirrored"]["both_right"][
            "value"
        ]
        == 1
    )
    page.goto(f"{(world.root / 'run/report.html').as_uri()}#template=L1.3&views=3–4")
    expect(page.locator("header")).to_contain_text("viewer of 4 views")
    page.locator(".item summary").first.click()
    expect(page.locator(".part > .looks figcaption")).to_have_text(
        [re.compile(f"depth {n}%") for n in (25, 50, 75)]
    )


def test_the_viewer_holds_only_the_volumes_last_used(world):
    selection = world.fill([closed("x", (A, B, C, D))]).select(mode="viewer")
    offered, size = selection.prepare()["x"].plan.viewable, 20 * 24 * 18 * 4 + 352
    volumes = ViewerVolumes(selection.evidence, max_bytes=2.5 * size)
    for study in range(4):
        volumes.image(view_asked_for(offered, "view", json.dumps(VIEW | {"study": f"TP{study}"})))
    assert volumes.bytes_held == 2 * size


@pytest.mark.parametrize("mode", ["conversation", "viewer"])
def test_a_dry_run_bounds_the_cost_and_what_cannot_work_is_refused(world, server, braintrace, mode):
    world.fill([case("c")])
    printed = braintrace(
        *flags(server, mode, "--dry-run", "--image-tokens", 1000, "--max-tokens", 10)
    )
    requests, tokens = (
        int(n.replace(",", ""))
        for n in re.search(r"a bound\) +([\d,]+) +([\d,]+)", printed).groups()
    )
    server.respond = lambda body: calling(*[VIEW] * 16) if "tools" in body else answer(body)
    braintrace(*flags(server, mode))
    images = sum(len(images_in(body)) for body in sent(server) if not graded(body))
    assert len(sent(server)) <= requests and 1000 * images < tokens
    assert "Use --no-batch" in braintrace(*flags(server, mode, "--batch", "--out", "b"), expect=2)
    with pytest.raises(brainTRACE.InputError, match="one request per instance"):
        load_dataset("brainTRACE", "case", split="test", mode=mode)


@pytest.mark.parametrize("refused", [1, 6])
def test_a_conversation_continues_after_a_filter_refuses_its_first_steps(
    world, server, braintrace, refused
):
    world.fill([case("c")])
    server.respond = lambda body: (
        failure(400, "content_filter")
        if body["model"] == "m" and len(said(body)) < refused
        else answer(body)
    )
    for _ in range(2):
        braintrace(*flags(server, "conversation"))
        counts = summary(world.root / "run")["counts"]
        assert (counts["rejected"], counts["scored"], len(sent(server))) == (
            refused,
            6 - refused,
            6,
        )


def test_a_filter_that_refuses_every_step_of_a_few_cases_is_blamed_on_the_settings(
    world, server, braintrace
):
    world.fill([case(f"c{n}") for n in range(3)])
    server.respond = lambda b: failure(400, "content_filter") if b["model"] == "m" else answer(b)
    assert "refuses every request" in braintrace(*flags(server, "conversation"), expect=2)
    assert not (world.root / "run/replies.jsonl").exists()
