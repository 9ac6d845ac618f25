"""Under protocol corrected, each image follows its label wherever the harness allows that."""

import json
from pathlib import Path

import pytest
from datasets import load_dataset

import brainTRACE
from braintrace_eval.runs import RunFolder
from tests.support.chat_server import parts
from tests.support.data import A, B, closed

LABELS = ["image 1: TP0, day 0, FLAIR, axial", "image 2: TP1, day 100, FLAIR, axial"]
INLINE = [LABELS[0], "image", LABELS[1], "image"]


@pytest.fixture(autouse=True)
def one_question(world):
    world.fill([closed("q", (A, B), sequences=["flair"])])


def layout(content):
    """What comes before a message's last text, and whether that text has a legend."""
    *leading, last = content
    return [part.get("text") or "image" for part in leading], LABELS[0] in last["text"]


def sent(server):
    return layout(parts(server.questions[-1]))


def info(run):
    return RunFolder(run).info()


@pytest.mark.parametrize(
    "flags",
    [[], ["--backend", "anthropic"], ["--batch"], ["--request", '{"text": {"verbosity": "low"}}']],
    ids=["chat", "anthropic", "batch", "responses"],
)
def test_a_server_gets_each_label_once_and_before_its_image(
    provider, braintrace, monkeypatch, flags
):
    monkeypatch.setenv("BRAINTRACE_MODEL_KEY", "x")
    url = provider.url.removesuffix("/v1") if "anthropic" in flags else provider.url
    braintrace("run", "--model", "m", "--base-url", url, *flags, "--out", "run")
    (body,) = provider.batched if "--batch" in flags else provider.questions
    assert layout(parts(body)) == (INLINE, False) and info("run").inline_labels
    (saved,) = RunFolder("run").replies.read()
    assert [*saved.image_labels, saved.prompt] == [
        *LABELS,
        parts(body)[-1]["text"],
    ]


def test_the_papers_protocol_has_no_labels(server, braintrace):
    braintrace(
        "run", "--model", "m", "--base-url", server.url, "--protocol", "paper", "--out", "run"
    )
    assert sent(server) == (["image", "image"], False) and not info("run").inline_labels


def test_a_backend_that_sends_images_first_gets_a_legend_and_the_run_says_so(server, braintrace):
    backend = ["--backend", "local-chat-completions", "--model-args"]
    arguments = f"base_url={server.url}/chat/completions,max_images=16"
    printed = braintrace("run", "--model", "m", *backend, arguments, "--out", "run")
    assert sent(server) == (["image", "image"], True)
    assert not info("run").inline_labels and "with a legend" in printed


def test_an_earlier_run_resumes_with_its_legend_and_is_not_ranked_with_a_new_one(
    world, server, braintrace
):
    asking = ["run", "--model", "m", "--base-url", server.url]
    braintrace(*asking, "--legend", "--out", "old")
    stored = json.loads(Path("old/run.json").read_text())
    del stored["inline_labels"]
    Path("old/run.json").write_text(json.dumps(stored | {"format_version": 2}))
    braintrace(*asking, "--out", "old")
    assert len(server.questions) == 1
    braintrace("ablate", "old", "--twins")
    assert sent(server) == (["image", "image"], True)
    braintrace(*asking, "--name", "new", "--out", "new")
    assert "one has a label before each image" in braintrace("compare", "old", "new")


def test_a_function_and_a_row_keep_the_legend_for_programs_that_send_images_first(
    server, braintrace
):
    given = []
    brainTRACE.run(lambda each: given.append(each) or "A", name="f", out="function")
    braintrace("run", "--model", "m", "--base-url", server.url, "--out", "run")
    (row,) = load_dataset("brainTRACE", "broad", split="test")
    assert row["image_labels"] == LABELS and row["prompt"] == given[0].prompt
    assert "\n".join([*LABELS, "Question"]) in row["prompt"]
    assert row["prompt_without_labels"] == parts(server.questions[0])[-1]["text"]
    (plain,) = load_dataset("brainTRACE", "broad", split="test", protocol="paper")
    assert plain["image_labels"] == ["", ""] and plain["prompt_without_labels"] == plain["prompt"]


def test_each_export_records_the_form_that_its_tool_sends(braintrace):
    for format_ in ("chat", "vlmevalkit"):
        braintrace("export", "--format", format_, "--out", format_)
    assert layout(parts(json.loads(Path("chat/chat.jsonl").read_text()))) == (INLINE, False)
    assert LABELS[0] in Path("vlmevalkit/brainTRACE.tsv").read_text()
    Path("answers.jsonl").write_text('{"id": "q", "prediction": "A"}')
    forms = {"a": ["chat"], "b": ["vlmevalkit"], "c": ["chat", "--legend"]}
    for out, flags in forms.items():
        braintrace("score", "answers.jsonl", "--export", *flags, "--out", out)
    assert [info(out).inline_labels for out in forms] == [True, False, False]


def test_a_t1_is_marked_where_the_item_list_knows_of_contrast(world):
    row = closed("q", (A, B), sequences=["t1w", "flair"])
    world.fill([row | {"t1_after_contrast": row["study_uids"][1:2]}])
    labels = world.prepare()["q"].labels
    assert [label.split(", ")[2] for label in labels] == [
        "T1-weighted",
        "FLAIR",
        "T1-weighted after contrast",
        "FLAIR",
    ]
