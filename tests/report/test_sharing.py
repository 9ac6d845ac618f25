"""A marker is planted in every private input, and must reach nothing that is shared."""

import gzip
import json

import pytest

from braintrace_eval.exports import folder as export_folder
from tests.support.chat_server import answer, graded, prompt_of
from tests.support.data import A, B, case, closed, open_ended, rubric

MARKER = "PLANTED"


def repeats_everything(body):
    if material := graded(body):
        findings = json.loads(answer(body))
        return json.dumps(findings | {"reasoning": json.dumps(material)})
    notes = [line for line in prompt_of(body).splitlines() if line.startswith("note")]
    return "\n".join([answer(body), *notes])


def marked(path):
    content = path.read_bytes()
    return MARKER.encode() in (gzip.decompress(content) if path.suffix == ".gz" else content)


@pytest.fixture
def run(world, server, braintrace):
    hidden = rubric(
        reference=f"The left lesion has increased {MARKER}.",
        evidence_quote=MARKER,
        rejection_criteria=[MARKER],
        accepted_answer_variants=[MARKER],
    )
    for slot in hidden["rubric_slots"]:
        slot["llm_judge_criterion"] = MARKER
    rows = [
        closed(f"c{n}", (A, B), rubric_json=json.dumps({"evidence_quote": MARKER}))
        for n in range(6)
    ]
    rows += [open_ended("o", rubric_json=json.dumps(hidden)), case("k")]
    world.items = world.root / f"{MARKER}-items"
    world.fill(
        [row | {"note": MARKER, "patient_id_anon": f"{MARKER}{n}"} for n, row in enumerate(rows)]
    )
    for name in ("system", "judge"):
        (world.root / f"{MARKER}-{name}.txt").write_text(f"Be brief, {MARKER}.")
    server.respond = repeats_everything

    def make(name, *flags):
        request = {
            "lora_path": f"/home/{MARKER}/{name}",
            "reasoning": {"cache": MARKER},
            "top_p": 0.9,
        }
        braintrace(
            *("run", "--model", f"/home/{MARKER}/{name}", "--base-url", server.url),
            *("--judge", f"/home/{MARKER}/j", "--judge-url", server.url),
            *("--items", world.items, "--request", json.dumps(request)),
            *("--system-prompt", f"{MARKER}-system.txt", "--judge-prompt", f"{MARKER}-judge.txt"),
            *("--out", f"{MARKER}-runs/{name}", *flags),
        )
        return world.root / f"{MARKER}-runs/{name}"

    return make


@pytest.mark.parametrize("flags", [[], ["--show-column", "note"]])
@pytest.mark.slow
def test_a_shareable_report_and_comparison_leak_nothing_private(
    world, server, braintrace, run, flags
):
    first = run("a", *flags)
    server.respond = lambda body: "C" if "Options:" in prompt_of(body) else repeats_everything(body)
    second = run("b", *flags, "--temperature", 0.5)
    braintrace("ablate", first, "--twins", "--items", world.items)
    braintrace("report", first, second, "--shareable", "--items", world.items)
    braintrace("compare", first, second, "--shareable", "--out", "compared")
    shared = [first / "report-shareable.html", *(world.root / "compared").rglob("*.*")]
    assert [path.name for path in shared if marked(path)] == []
    assert marked(first / "report.html") and "top_p" in shared[0].read_text()


def test_a_submission_and_its_leaderboard_leak_nothing_private(world, server, braintrace, run):
    braintrace("submit", run("a"), "--name", "m", "--out", "public/board/m")
    judge = ["--judge", "j", "--judge-url", server.url]
    braintrace(
        "leaderboard", "public/board", "--out", "public/site", "--items", world.items, *judge
    )
    shared = [path for path in (world.root / "public").rglob("*") if path.is_file()]
    assert len(shared) > 8 and [path.name for path in shared if marked(path)] == []


@pytest.mark.parametrize("form", ["datasets", "chat", "vlmevalkit"])
def test_an_export_removes_the_answers_left_by_a_killed_export(world, braintrace, form):
    world.fill([closed(f"c{n}") for n in range(3)] + [case("k")])
    braintrace("export", "--format", form, "--references", "--out", "export")
    (world.root / "export" / export_folder.MANIFEST).unlink()  # it is written last
    for folder in ("export", "clean"):
        braintrace("export", "--format", "datasets", "--config", "broad", "--out", folder)
    left, clean = (
        {p.relative_to(root): p.read_bytes() for p in root.rglob("*.*") if p.suffix != ".png"}
        for root in (world.root / "export", world.root / "clean")
    )
    assert left == clean
