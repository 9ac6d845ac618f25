"""What a person who fine-tunes a model needs: splits, batches, selections and a notebook."""

import json
import random
import re
from itertools import combinations
from pathlib import Path

import pytest
from datasets import load_dataset

import brainTRACE
from braintrace_eval.construct.cohort import split_patients
from braintrace_eval.items import load_items
from braintrace_eval.runs import RunFolder
from braintrace_eval.workflows.compare import compare
from tests.support.commands import python
from tests.support.data import A, B, closed, summary, three_d
from tests.support.planting import Ball, plant

NO_JUDGE = {"judge": "none", "report": False}


@pytest.mark.parametrize("seed", range(30))
def test_no_patient_ever_changes_split_as_a_cohort_grows_and_shrinks(seed, tmp_path):
    draw, seen = random.Random(seed), {}
    everyone = [f"p{n}" for n in range(draw.randint(3, 8))]
    for build in range(8):
        shares = {"train": draw.uniform(0.05, 0.6), "validation": draw.uniform(0.05, 0.35)}
        shares = {s: share for s, share in shares.items() if not build or draw.random() < 0.7}
        present = [each for each in everyone if not build or draw.random() < 0.9]
        try:
            split_of = split_patients(tmp_path, present, shares, draw.randrange(9), str)
        except brainTRACE.InputError:
            assert build  # every patient of a split is absent, and nobody new can fill it
            continue
        assert all(seen.setdefault(each, split_of[each]) == split_of[each] for each in present)
        assert {split_of[each] for each in present} >= set(shares if build else [*shares, "test"])
        everyone += [f"p{len(everyone) + n}" for n in range(draw.randint(0, 6))]


def test_the_shares_are_met_and_a_split_that_nobody_is_left_for_is_refused(tmp_path):
    patients = [f"p{n}" for n in range(20)]
    both = {"train": 0.6, "validation": 0.15}
    splits = list(split_patients(tmp_path / "a", patients, both, 0, str).values())
    assert [splits.count(each) for each in (*both, "test")] == [12, 3, 5]
    split_patients(tmp_path / "b", patients, {"train": 0.6}, 0, str)
    with pytest.raises(brainTRACE.InputError, match="No patient is left for a validation split"):
        split_patients(tmp_path / "b", patients, both, 0, str)


@pytest.fixture(scope="module")
def built(braintrace, tmp_path_factory):
    root = tmp_path_factory.mktemp("built")
    grows = [[Ball((25, 10, 5), 10)], [Ball((25, 10, 5), 18)]]
    scans = plant(root / "cohort", dict.fromkeys("abc", grows))
    places = {"scans": scans, "cache": root / "cache"}
    shares = ["--train-share", 0.34, "--validation-share", 0.33]
    printed = braintrace(
        "build", *(f"--{k}={v}" for k, v in places.items()), *shares, "--out", root / "items"
    )
    assert "For validation" in printed
    return places | {"items": root / "items"}


@pytest.fixture
def splits(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, place in built.items():
        monkeypatch.setenv(f"BRAINTRACE_{name.upper()}", str(place))
    return {path.stem: load_items(str(path)) for path in built["items"].glob("data/*")}


@pytest.mark.slow
def test_a_score_on_another_split_is_labelled_everywhere_and_cannot_be_submitted(
    splits, braintrace
):
    import evaluate

    assert len(splits) == 3
    assert all(a.patients.isdisjoint(b.patients) for a, b in combinations(splits.values(), 2))
    guessing = ["run", "--backend", "function", "--model", "guessing baseline", "--judge", "none"]
    for split, words in (("train", "on training data"), ("validation", "on the validation split")):
        assert words in braintrace(*guessing, "--split", split, "--out", split)
        assert words in braintrace("run", "--out", split) + braintrace("report", split)
        assert words in braintrace("score", split, "--out", f"{split}-again")
        assert (
            words in Path(split, "report.html").read_text()
            and summary(Path(split))["split"] == split
        )
        assert {r.reference.patient_id for r in RunFolder(split).records()} == splits[
            split
        ].patients
        assert f"{split} split" in braintrace(
            "submit", split, "--name", "m", "--out", "s", expect=2
        )
    rows = load_dataset("brainTRACE", "broad")
    assert set(rows) == set(splits)
    references = rows["train"]["reference"]
    scores = evaluate.load("brainTRACE").compute(
        predictions=["A"] * len(references), references=references, judge="none"
    )
    assert scores["split"] == "train"


@pytest.mark.slow
def test_training_rows_say_their_kind_and_their_targets_are_as_long_as_asked(splits, braintrace):
    braintrace("export", "--split", "train", "--out", "train")
    rows = load_dataset(str(Path("train").absolute()), split="train").remove_columns("images")
    assert set(rows["answer_type"]) == {"closed_form", "open_ended"}
    for row in rows:
        assert row["template"].startswith(f"L{row['level']}.")
        (reward,) = brainTRACE.reward([row["completion"]], [row["reference"]])
        assert reward == (1 if row["answer_type"] == "closed_form" else None)
        target = row["completion"][0]["content"][0]["text"]
        assert reward or 2 <= len(re.findall(r"\.(?: |$)", target)) <= 5
        assert [part["type"] for part in row["prompt"][1]["content"]][:2] == ["text", "image"]
    braintrace("export", "--split", "validation", "--format", "trl", "--out", "validation")
    assert list(load_dataset(str(Path("validation").absolute()))) == ["validation"]


@pytest.mark.slow
def test_a_higher_cap_adds_distinct_slices_around_those_that_a_built_item_planned(splits):
    def images(**settings):
        rows = load_dataset("brainTRACE", "3D", split="test", templates="L3.1", **settings)
        return [image.tobytes() for image in rows[0]["images"]], rows[0]["image_labels"]

    (usual, _), (deep, labels) = images(), images(image_cap=40)
    assert (len(usual), len(deep)) == (16, 40) and set(usual) < set(deep)
    first, latest = (
        [text.rpartition(", ")[2] for text in half] for half in (labels[:20], labels[20:])
    )
    assert first == latest and len(set(first)) == 20


def test_a_higher_cap_deepens_stacks_except_under_paper_and_in_an_earlier_run(
    world, server, braintrace
):
    world.fill([three_d(closed("q", (A,), sequences=["flair"]))])
    counts = {
        p: len(world.prepare(protocol=p, image_cap=85)["q"].images) for p in ("corrected", "paper")
    }
    assert counts == {"corrected": 85, "paper": 16}
    asking = ["run", "--model", "m", "--base-url", server.url]
    braintrace(*asking, "--legend", "--out", "old")
    stored = json.loads(Path("old/run.json").read_text()) | {"format_version": 2, "image_cap": 85}
    del stored["deep_stacks"]
    Path("old/run.json").write_text(json.dumps(stored))
    braintrace(*asking, "--image-cap", 85, "--out", "old")
    assert len(server.questions) == 1
    braintrace(*asking, "--legend", "--image-cap", 85, "--name", "new", "--out", "new")
    assert "depths of the stacks differ" in braintrace("compare", "old", "new")


def test_a_function_takes_batches_and_gives_the_same_results(world):
    world.fill()
    sizes = []

    def one(given):
        return given.options[len(given.prompt) % 3] if given.options else "left"

    def many(batch):
        sizes.append(len(batch))
        return [one(each) for each in batch]

    batched = brainTRACE.run(many, batch_size=5, out="many", **NO_JUDGE)
    assert batched == brainTRACE.run(one, out="one", **NO_JUDGE) and sizes == [5] * 5 + [1]
    assert brainTRACE.ablate(batched, model=many, batch_size=2, ablation="no_image").drops
    for wrong in (lambda batch: "A" * len(batch), lambda batch: ["A"]):
        with pytest.raises(brainTRACE.InputError, match="one reply for each input"):
            brainTRACE.run(wrong, name="wrong", batch_size=2, out="wrong", **NO_JUDGE)
    with pytest.raises(brainTRACE.InputError, match="batch_size is for a function"):
        brainTRACE.run("served", batch_size=2, out="served")


def test_a_function_gets_typed_labels_that_give_no_answer_away(world):
    rows = [three_d(closed("stack", (A, B), sequences=["flair"])), closed("which", template="L1.1")]
    world.fill(rows)
    given = {}
    brainTRACE.run(
        lambda each: given.update({len(each.images): each}) or "A", name="f", out="f", **NO_JUDGE
    )
    label = given[16].image_labels[9]
    assert (label.timepoint, label.day, label.sequence, label.plane, label.position) == (
        "TP1",
        100,
        "FLAIR",
        "axial",
        1,
    )
    assert str(label) in given[16].prompt and str(label) not in given[16].prompt_without_labels
    assert given[16].options == ["increased", "decreased", "stable"]
    assert {each.sequence for each in given[2].image_labels} == {None}
    brainTRACE.run(
        lambda each: str(each.image_labels), name="f", out="paper", protocol="paper", **NO_JUDGE
    )
    assert {record.prediction for record in RunFolder("paper").records()} == {"[]"}


@pytest.fixture
def specialist(world):
    """One run is right on levels 3 and 4 only. The other is right as often, on levels 1 and 2."""
    world.fill(
        [
            closed(
                f"{patient}_{level}",
                template=f"L{level}.3",
                question=f"Level {level}?",
                patient_id_anon=str(patient),
            )
            for patient in range(12)
            for level in range(1, 5)
        ]
    )
    for name, levels in (("over-time", "[34]"), ("single", "[12]")):
        knows = re.compile(f"Level {levels}").search
        brainTRACE.run(
            lambda given, knows=knows: "A" if knows(given.prompt) else "B",
            name=name,
            out=name,
            **NO_JUDGE,
        )


def test_one_command_finds_a_model_that_is_better_only_over_time(specialist, braintrace):
    assert not brainTRACE.compare("over-time", "single").differences[0].winner
    printed = braintrace("compare", "over-time", "single", "--level", "L3", "--level", "l4")
    (test,) = brainTRACE.compare("over-time", "single", levels=[3, 4]).differences
    assert (test.winner, test.result.n, test.result.difference) == ("over-time", 24, 1)
    pages = [
        Path("comparison", name)
        for name in ("index.html", "results.tex", "results.csv", "differences.md")
    ]
    assert all("only L3 and L4" in text for text in [printed, *map(Path.read_text, pages)])


def test_a_selection_is_recorded_resumed_and_checked(specialist, braintrace, server):
    asking = ["run", "--model", "m", "--base-url", server.url, "--out", "run"]
    assert "only L3.3" in braintrace(*asking, "--template", "L3.3")
    assert "only L3.3" in braintrace("run", "--out", "run") + braintrace("score", "run")
    assert len(server.questions) == 12 and summary(Path("run"))["templates"] == ["L3.3"]
    assert "only L" not in braintrace(*asking) and len(server.questions) == 48
    assert "only L4" in braintrace("score", "single", "--level", "4", "--out", "fourth")
    assert "Exported 24 instances" in braintrace("export", "--level", "L3,L4", "--out", "export")
    for flags, cause in (
        (["--level", "L5"], "No question is of L5"),
        (["--level", "L3.3"], "does not read like L3"),
        (["--level", "L3", "--template", "L4.3"], "Give either"),
    ):
        assert cause in braintrace("compare", "single", "over-time", *flags, expect=2)
        assert cause in braintrace(*asking, *flags, expect=2)


def test_the_last_checkpoints_meet_each_other_and_stand_for_their_series(specialist):
    from braintrace_eval.report.publication.breakdowns import by_group

    for series in ("a", "b"):
        for step, source in ((5, "single"), (10, "over-time")):
            run = brainTRACE.score(source, name=f"{series}{step}", out=f"{series}/step-{step}")
            info = RunFolder(run).info().model_copy(update={"series": series, "step": step})
            Path(run, "run.json").write_text(info.model_dump_json())
    comparison = compare(
        [Path("a"), Path("b")], Path("single"), None, (), {"levels": "L3"}, shareable=False
    )
    pairs = {frozenset(test.lead) for test in comparison.tests}
    assert {"a10", "b10"} in pairs and {"a5", "a10"} in pairs and {"a5", "b10"} not in pairs
    comparison.labels = {
        n: each._replace(group=each.series) for n, each in comparison.labels.items()
    }
    assert {(row["models"], row["value"]) for row in by_group(comparison).records} == {
        ("a10", 1),
        ("b10", 1),
    }


def test_a_notebook_shows_a_failure_with_its_images_and_the_judges_reasons(world, server):
    world.fill()
    result = brainTRACE.run(
        lambda given: "<b>none</b>", name="f", out="f", judge="j", judge_url=server.url
    )
    assert str(result).startswith("f: protocol corrected") and "Multiple-choice, broad" in str(
        result
    )
    row = result.to_pandas().set_index("id").loc["open_0"]
    assert (
        row["question"].startswith("How did") and "left" in row["reference"] and not row["options"]
    )
    assert "Compared with the reference." in row["reasons"] and "side" in row["reasons"]
    html = result.show("open_0")._repr_html_()
    assert html.count("data:image/png") == 4 and "TP1, day 100, FLAIR" in html
    assert "&lt;b&gt;none" in html and "Compared with the reference." in html
    assert row["question"] in str(result.show("open_0"))
    with pytest.raises(brainTRACE.InputError, match="case_1/step_1"):
        result.show("case_1")
    twins = brainTRACE.ablate(result, model=lambda given: "A", twins=True)
    assert "Reference of reversed: decreased" in str(twins.show("closed_1"))


@pytest.mark.slow
def test_lm_eval_refuses_examples_and_evaluate_knows_the_name_without_an_import(world, server):
    world.fill()
    model = ["--model", "braintrace", "--model_args", f"model=m,base_url={server.url}"]
    failed = python(
        "-m", "lm_eval", *model, "--tasks", "brainTRACE_broad", "--num_fewshot", 2, expect=1
    )
    assert "examples would be test items" in failed.stderr and not server.requests
    assert (
        "BrainTRACE"
        in python("-c", "import evaluate; print(evaluate.load('brainTRACE').description)").stdout
    )
