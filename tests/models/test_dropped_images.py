"""Servers that keep only the images that fit their context, and reply 200."""

import pytest

from braintrace_eval.runs import RunFolder
from tests.support.chat_server import completion, images_of, prompt_of
from tests.support.data import A, B, closed, gzipped, nifti, noise, read_jsonl, summary, write_study


def counting(tokens_of, fingerprint=None):
    """It answers with the number of images that it was sent."""

    def respond(body):
        images = images_of(body)
        text = sum(len(m["content"]) for m in body["messages"][:-1]) + len(prompt_of(body))
        reply = completion(str(len(images)), prompt_tokens=text // 4 + tokens_of(images))
        return reply | {"system_fingerprint": fingerprint}

    return respond


@pytest.fixture
def run(world, server):
    """Three items of the same 16 images, then one of 1 and one of 2."""
    stack = "multi_slice_contiguous_N"
    rows = [
        closed("a", rule=stack),
        closed("b", (B,), sequences=["t1w"]),
        closed("c", rule=stack),
        closed("d"),
        closed("e", rule=stack),
    ]
    world.fill(rows, [A])
    write_study(
        world.scans, B, {f"{B}_t1w-raw-axi.nii.gz": gzipped(nifti(noise("b", (90, 90, 3))))}
    )
    return [
        "run",
        "--model",
        "m",
        "--base-url",
        server.url,
        "--judge",
        "none",
        "--concurrency",
        1,
        "--out",
        "run",
    ]


@pytest.mark.parametrize("fingerprint", ["fp_ollama", None])
def test_dropped_images_stop_the_run_and_the_affected_replies_are_discarded(
    world, server, braintrace, run, fingerprint
):
    server.respond = counting(lambda images: 768 * min(5, len(images)), fingerprint)
    assert "OLLAMA_CONTEXT_LENGTH" in braintrace(*run, expect=2)
    latest = (
        {reply["id"]: reply["text"] for reply in read_jsonl(world.root / "run/replies.jsonl")}
        if not fingerprint
        else {}
    )
    assert "16" not in latest.values() and len(server.questions) == (1 if fingerprint else 5)
    server.requests.clear()
    server.respond = counting(lambda images: 768 * len(images), fingerprint)
    assert "did not grow" not in braintrace(*run)
    assert sum(len(images_of(body)) == 16 for body in server.questions) == 3


def test_ollama_is_caught_when_it_drops_one_image_only(server, braintrace, run):
    server.respond = counting(lambda images: 768 * min(15, len(images)), "fp_ollama")
    assert "for 15 as for 16" in braintrace(*run, expect=2)


@pytest.mark.parametrize(
    ("tokens_of", "most_tests"),
    [
        (lambda images: 255 * len(images), 0),
        (lambda images: sum(image.width * image.height // 4 for image in images), 0),
        (lambda images: 3000 + 64 * len(images), 4),
    ],
    ids=["by the image", "by area", "with a large overhead"],
)
def test_a_server_that_keeps_every_image_is_not_stopped(
    world, server, braintrace, run, tokens_of, most_tests
):
    server.respond = counting(tokens_of)
    braintrace(*run)
    assert len(server.questions) == 5 and len(server.requests) <= 5 + most_tests
    assert "warnings" not in summary(world.root / "run")


@pytest.mark.parametrize("fingerprint", ["fp_ollama", None])
def test_a_server_that_reports_no_usage_is_not_stopped(server, braintrace, run, fingerprint):
    server.respond = lambda _: completion("A") | {"usage": None, "system_fingerprint": fingerprint}
    printed = braintrace(*run)
    assert printed.count("Ollama drops") == bool(fingerprint) and "did not grow" not in printed


@pytest.mark.parametrize("usage", ["text alone", "constant", "absent"])
@pytest.mark.parametrize("sees", [True, False])
def test_counts_that_show_no_sign_of_images_are_settled_by_a_test(
    world, server, braintrace, run, usage, sees
):
    world.fill([closed(f"q{n}", question="Why? " * 9 * n + "Bigger?") for n in range(6)], [])

    def respond(body):
        reply = counting(lambda _: 0)(body) if usage == "text alone" else completion("A")
        if "colour" in prompt_of(body):
            reply = completion("I see no image, so I guess white.")
        return reply | ({"usage": None} if usage == "absent" else {})

    server.respond, server.sees = respond, sees
    printed = braintrace(*run, expect=0 if sees else 2)
    if sees:
        assert "warnings" not in summary(world.root / "run") and "did not grow" not in printed
    else:
        assert "The server drops images" in printed
        kept = RunFolder("run").contents().answers.values()
        assert {answer.status for answer in kept} == {"error"}


def test_ollama_is_tested_again_only_for_a_request_larger_than_any_it_kept(server, braintrace, run):
    server.respond = counting(lambda images: 768 * len(images), "fp_ollama")
    braintrace(*run)
    tests = [len(images_of(body)) for body in server.requests if body not in server.questions]
    assert tests == [16, 15, 1, 0]  # the single image is larger than the sixteen together
