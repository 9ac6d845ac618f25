"""From `braintrace read`, through a browser, to a human row beside the models."""

import json
import random
import re
import shutil
import time
from pathlib import Path

import pytest
from PIL import Image
from selenium.webdriver import Keys

from braintrace_eval.items import load_items
from tests.support.commands import declared
from tests.support.computers import A_LOOK
from tests.support.data import (
    SECRET,
    A,
    B,
    case,
    closed,
    open_ended,
    read_jsonl,
    rubric,
    standard_rows,
    summary,
    write_items,
    write_jsonl,
)
from tests.support.planting import Ball, plant, read_rows

PAGE = Path("reading/index.html")
RIGHT = "The left lesion has increased."


def twenty_instances():
    choices = [closed(f"c{n}", (A, B), patient_id_anon=str(n)) for n in range(12)]
    return [*choices, open_ended("o0"), open_ended("o1"), case("k")]


def in_the_page(name, page=PAGE):
    return json.loads(re.search(f'id="{name}">(.*?)</script>', page.read_text())[1])


def answers_file(path, answers, reader="Zoë Reader", browser="k1", decided="2026-01-01"):
    """As the page saves it."""
    marks = {each["id"]: each["fingerprint"] for each in in_the_page("items")}
    given = [
        {"id": id_, "fingerprint": marks[id_], "answer": answer, "seconds": 5, "decided": decided}
        for id_, answer in answers.items()
    ]
    about = in_the_page("settings")["aboutTheFile"] | {"reader": reader, "browser": browser}
    Path(path).write_text(json.dumps(about | {"answers": given}, indent=1))
    return path


@pytest.fixture
def models(world, braintrace):
    """Two runs: one that is right on all twelve closed items, and one on three."""
    world.fill(twenty_instances())
    for name, right in (("good", 12), ("poor", 3)):
        texts = {r.id: RIGHT for r in load_items(str(world.items)).references}
        texts |= {f"c{n}": "AB"[n >= right] for n in range(12)}
        file = write_jsonl(world.root / "p.jsonl", [{"id": i, "text": t} for i, t in texts.items()])
        braintrace("score", file, *declared("corrected"), "--judge", "keywords", "--out", name)
    braintrace("read", "--out", "reading")
    return "good", "poor"


def test_twenty_answers_survive_a_restart_and_become_a_human_readers_row(
    braintrace, models, computer
):
    order = [each["id"] for each in in_the_page("items")]
    assert order[order.index("k/step_1") :][:6] == [f"k/step_{n}" for n in range(1, 6)] + [
        "k/final_step"
    ]
    keys = {f"c{n}": key for n, key in enumerate("aaaaaaabbcxa")}
    texts = {"o1": "=Exactly nothing.", "k/step_3": None}

    def answer(id_):
        time.sleep(A_LOOK)
        if id_ in keys:
            desk.type(keys[id_])
        elif (text := texts.get(id_, RIGHT)) is None:
            desk.click("#not-shown")
            desk.driver.switch_to.alert.accept()
        else:
            desk.type(Keys.ENTER, text)
            desk.actions().key_down(Keys.CONTROL).send_keys(Keys.ENTER).key_up(
                Keys.CONTROL
            ).perform()

    desk = computer().open(PAGE)
    desk.give_name("Zoë Reader")
    desk.click("#start")
    desk.type(Keys.ESCAPE)
    for id_ in order[:9]:
        answer(id_)
    desk.shut_down()
    desk.open(PAGE)
    assert (desk.text("#position"), desk.text("#left")) == ("Question 10 of 20", "9 of 20 answered")
    halfway = desk.save()
    for id_ in order[9:]:
        answer(id_)
    assert "last question" in desk.text("#finished")

    braintrace("score", desk.save(), "--judge", "keywords", "--out", "reader")
    records = {record["id"]: record for record in read_jsonl("reader/records.jsonl")}
    assert records["o1"]["prediction"] == texts["o1"] and records["o0"]["prediction"] == RIGHT
    assert all(A_LOOK - 0.1 < record["seconds"] < 120 for record in records.values())
    assert "human" in braintrace("compare", *models, "reader", "--out", "out")
    rows = {row["name"]: row for row in read_rows("out/results.csv")}
    figures = ("closed_broad_parsed", "closed_broad", "open_broad", "step_pass", "case_success")
    assert [float(rows["Zoë Reader"][name]) for name in figures] == [
        8 / 12,
        8 / 12,
        1 / 2,
        5 / 6,
        0,
    ]
    assert [name for name, row in rows.items() if "human" in row["remarks"]] == ["Zoë Reader"]

    elsewhere = computer().open(PAGE)
    elsewhere.give_name("Zoë Reader")
    elsewhere.find("#open").send_keys(str(halfway))
    elsewhere.wait_for(lambda: elsewhere.text("#position") == "Question 10 of 20")


def test_a_case_step_is_final_a_draft_is_kept_and_no_question_can_be_skipped(
    world, braintrace, page
):
    world.fill([case("k")])
    braintrace("read")
    page.goto(PAGE.resolve().as_uri())
    page.get_by_label("Your full name").fill("XY")
    page.get_by_role("button", name="Begin").click()
    assert page.get_by_role("button", name="Next").is_disabled()
    page.locator("#not-shown").click()  # the page asks first, and the test declines
    assert page.locator("#left").inner_text() == "0 of 6 answered"
    page.keyboard.type("\nNext, a x-ray\n")
    page.reload()
    assert page.get_by_label("Your answer").input_value() == "Next, a x-ray\n"
    page.locator("#submit").dblclick()
    assert page.locator("#left").inner_text() == "1 of 6 answered"
    page.get_by_role("button", name="Previous").click()
    assert (
        page.get_by_label("Your answer").is_disabled() and page.locator("#not-shown").is_disabled()
    )


def test_the_saved_file_matches_the_page_and_no_click_discards_typed_text(world, braintrace, page):
    def saved():
        page.get_by_role("button", name="Save answers").click()
        content, said = page.locator("#file-text").input_value(), page.inner_text("#file-holds")
        page.get_by_role("button", name="Yes, I have the file").click()
        return [each["answer"] for each in json.loads(content)["answers"]], said

    world.fill([open_ended(f"o{n}") for n in range(3)])
    braintrace("read")
    page.goto(PAGE.resolve().as_uri())
    page.get_by_label("Your full name").fill("XY")
    page.get_by_role("button", name="Begin").click()
    box = page.get_by_label("Your answer")
    for text in ("one", "two"):
        box.fill(text)
        assert page.locator("#not-shown").is_disabled()
        time.sleep(A_LOOK)
        page.locator("#submit").click()
    assert saved() == (["one", "two"], "It has all your work so far.")
    box.fill("begun")
    page.get_by_role("button", name="Previous").click()
    box.fill("two, corrected")
    assert page.inner_text("#unsaved") == "1 not yet saved to a file"
    page.get_by_role("button", name="Previous").click()
    box.fill("one, corrected")
    page.reload()
    answers, said = saved()
    assert answers == ["one, corrected", "two, corrected"] and "for question 3" in said
    box.fill("")
    page.get_by_role("button", name="Next").click()
    page.get_by_role("button", name="Previous").click()
    assert box.input_value() == "one, corrected"
    assert page.inner_text("#unsaved") == "Nothing is unsaved"


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.*")}


@pytest.mark.parametrize("protocol", ["corrected", "paper"])
def test_nothing_in_the_folder_depends_on_a_reference(world, braintrace, protocol):
    def with_other_references(row):
        other = rubric("right", reference="The right lesion has gone.", evidence_quote="other")
        if row["answer_type"] == "chain":
            steps = json.loads(row["rubric_json"])["step_ground_truth"]
            other = {"step_ground_truth": [step | other for step in steps]}
        if row["options"]:
            return row | {"gt_value": "stable", "rubric_json": "{}"}
        return row | {"rubric_json": json.dumps(other)}

    world.fill()
    before = load_items(str(world.items)).references
    braintrace("read", "--sample", 5, "--protocol", protocol, "--out", "first")
    write_items(world.items, list(map(with_other_references, standard_rows())))
    after = load_items(str(world.items)).references
    assert all(a.answer_text != b.answer_text for a, b in zip(before, after, strict=True))
    shutil.rmtree(world.cache)
    braintrace("read", "--sample", 5, "--protocol", protocol, "--out", "second")
    assert files_in("first") == files_in("second") and len(files_in("first")) > 5
    assert SECRET not in Path("first/index.html").read_text()
    assert "is not empty" in braintrace("read", "--out", "first", expect=2)


@pytest.mark.parametrize("protocol", ["corrected", "paper"])
def test_the_page_shows_exactly_the_images_and_text_that_a_model_gets(world, braintrace, protocol):
    asks_sequence = closed("sequence", sequences=["flair"], template="L1.1", level=1)
    asks_plane = closed("plane", template="L1.2", level=1)
    world.fill([*standard_rows(), asks_sequence, asks_plane])
    found = {}
    for only in ("L1.1", "L1.2", None):
        flags = ["--template", only] if only else []
        shutil.rmtree(PAGE.parent, ignore_errors=True)
        printed = braintrace("read", "--protocol", protocol, *flags)
        found |= {each["id"]: each for each in in_the_page("items")}
    assert "Left out 2 questions" in printed
    presented = world.prepare(protocol=protocol)
    instances = {each["id"]: each for each in in_the_page("items")}
    assert instances.keys() == presented.keys() - {"no_swi", "sequence", "plane"}
    for id_, instance in instances.items():
        prompt, images = presented[id_].prompt, {}
        for stack in instance["stacks"]:
            for address, _, _, caption in stack["slices"]:
                number, _, words = caption.partition(": ")
                images[int(number.split()[1])] = Image.open(PAGE.parent / address).convert("RGB")
                study = instance["studies"][stack["study"]][0]
                assert f"{number}: {study}, {words}\n" in prompt or (study, words) == ("", "")
        sent = [image.convert("RGB").tobytes() for image in presented[id_].load().images]
        assert [images[number].tobytes() for number in sorted(images)] == sent
        assert instance["question"] in prompt and "shown_" not in " ".join(instance["notes"])
        assert all(note.split(": ", 1)[-1] in prompt for note in instance["notes"])
    assert "flair" not in json.dumps(found["sequence"]["stacks"]).lower()
    assert "axial" not in json.dumps(found["plane"]["stacks"])


def test_a_reader_gets_no_question_that_another_one_answers(world, braintrace):
    def asking(name, template, study):
        return closed(name, (study,), template=template, level=int(template[1]))

    on_a = [asking("sequence", "L1.1", A), asking("plane", "L1.2", A)]
    world.fill([*on_a, asking("side", "L1.3", B), asking("size", "L2.3", B)])
    assert "Wrote 2 questions" in braintrace("read")
    ids = {each["id"] for each in in_the_page("items")}
    assert ids in ({"size", "sequence"}, {"size", "plane"})


@pytest.mark.parametrize("seed", range(2))
def test_no_key_between_answers_changes_a_saved_answer(world, braintrace, page, seed):
    def saved():
        page.get_by_role("button", name="Save answers").click()
        content = json.loads(page.locator("#file-text").input_value())
        page.get_by_role("button", name="Close").click()
        page.locator("h1").click()
        return {each["id"]: each["answer"] for each in content["answers"]}

    world.fill([*(make(f"{make.__name__}{n}") for make in (closed, open_ended) for n in range(4))])
    braintrace("read", "--seed", seed)
    page.goto(PAGE.resolve().as_uri())
    page.get_by_label("Your full name").fill("XY")
    page.get_by_role("button", name="Begin").click()
    rng, given = random.Random(seed), {}
    keys = [*"ppppnnnszvw", "P", "N", "Escape", "ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight"]
    for item in in_the_page("items"):
        time.sleep(A_LOOK)
        given[item["id"]] = rng.choice([None, "B" if item["options"] else "It grew."])
        if given[item["id"]] is None:
            page.locator("#not-shown").click()
        elif item["options"]:
            page.keyboard.press("b")
        else:
            page.keyboard.type("\nIt grew.")
            page.keyboard.press("Control+Enter")
        if len(given) == 8:
            page.locator("#look-back").click()
        for key in rng.choices(keys, k=15):
            page.keyboard.press(key)
        if len(given) < 8:
            page.keyboard.type(8 * "n" + "p")
            time.sleep(A_LOOK)
            page.keyboard.type("an")  # an option's letter, on an answered question
        assert saved() == given


def test_words_after_an_options_letter_do_not_reach_the_next_question(world, braintrace, page):
    world.fill([closed(f"c{n}") for n in range(3)])
    braintrace("read")
    page.goto(PAGE.resolve().as_uri())
    page.get_by_label("Your full name").fill("XY")
    page.get_by_role("button", name="Begin").click()
    page.keyboard.type("b, a change", delay=1000 * A_LOOK)
    assert page.inner_text("#left") == "1 of 3 answered"
    assert page.inner_text("#position") == "Question 2 of 3"


def test_readers_are_compared_on_their_own_instances_and_change_no_model_comparison(
    braintrace, models
):
    braintrace("compare", *models, "--out", "alone")
    first = {
        "c0": "A",
        "c1": "A",
        "c4": None,
        "c5": "B",
        "c6": None,
        "c7": "A",
        "c8": "A",
        "o0": RIGHT,
    }
    second = first | {"c1": "B", "c5": "C", "c6": "A"}
    for name, answers in (("XY", first), ("ZR", second)):
        braintrace(
            "score", answers_file("a.json", answers, name), "--judge", "keywords", "--out", name
        )
    counts = summary("XY")["counts"]
    assert (counts["instances"], counts["not_shown"], counts["unparsed"]) == (8, 2, 0)
    assert "Agreement between readers" in braintrace("compare", *models, "XY", "ZR", "--out", "out")
    found = {(row["name"], row["column"]): row for row in read_rows("out/readers.csv")}
    on_theirs = [found[name, "Multiple-choice, broad"] for name in ("XY", "ZR", *models)]
    assert [(7 * float(row["value"]), row["n"]) for row in on_theirs] == [
        (n, "7") for n in (4, 4, 7, 2)
    ]
    both = "XY and ZR, multiple choice"
    agreement = [
        float(found[both, m]["value"]) for m in ("Same choice (%)", "Same verdict (%)", "Kappa")
    ]
    assert agreement == pytest.approx([4 / 7, 5 / 7, (5 / 7 - 25 / 49) / (1 - 25 / 49)])

    tests = read_rows("out/differences.csv")
    assert [t for t in tests if t["A"] in models] == read_rows("alone/differences.csv")
    assert {t["n"] for t in tests if t["A"] == "XY" and t["figure"] == "closed_broad_parsed"} == {
        "7"
    }
    assert read_rows("out/tables/ranks.csv") == read_rows("alone/tables/ranks.csv")
    doubted = {(row["item_id"], row["decision"]) for row in read_rows("out/for-review.csv")}
    assert doubted == {("c4", "reject"), ("c5", "")}
    assert "human reader" in braintrace("submit", "XY", "--name", "XY", "--out", "s", expect=2)
    braintrace("score", "XY")
    assert summary("XY")["counts"] == counts


def test_the_option_that_was_clicked_is_scored_whatever_it_says(world, braintrace):
    options = [
        "B",
        "A",
        "none of the above",
        "C or D",
        "1",
        "Anterior",
        "left, then right",
        "I cannot tell",
    ]
    world.fill([closed(f"c{n}", options=options, gt_value=text) for n, text in enumerate(options)])
    braintrace("read")
    answers = {f"c{n}": letter for n, letter in enumerate("ABCDEFGH")}
    braintrace("score", answers_file("a.json", answers), "--judge", "none", "--out", "reader")
    records = read_jsonl("reader/records.jsonl")
    assert [(r["parsed_choice"], r["exact_match"]) for r in records] == [(o, True) for o in options]


def test_answers_survive_a_corrected_item_list_but_not_a_changed_question(
    world, braintrace, models
):
    file = answers_file("a.json", dict.fromkeys(("c0", "c1", "c2", "c3"), "C"))
    _, reworded, corrected, *others = twenty_instances()
    changed = [reworded | {"question": "Other?"}, corrected | {"gt_value": "stable"}]
    write_items(world.items, changed + others)
    assert "Excluding 2 answers" in braintrace("score", file, "--judge", "none", "--out", "reader")
    found = {r["id"]: r["parsed_match"] for r in read_jsonl("reader/records.jsonl")}
    assert found == {"c2": True, "c3": False}
    write_items(world.items, [closed("other")])
    assert "answers no question" in braintrace("score", file, "--out", "new", expect=2)


def test_a_later_save_overrides_an_earlier_one_and_two_readers_are_never_merged(braintrace, models):
    later = answers_file("b.json", {"c0": "A", "c1": "A"}, decided="2026-01-02")
    earlier = answers_file("a.json", {"c0": "B"})
    braintrace("score", later, earlier, "--judge", "none", "--out", "reader")
    assert summary("reader")["headline"]["closed_broad_parsed"]["value"] == 1
    other = answers_file("c.json", {"c2": "A"}, browser="k2")
    assert "two readers" in braintrace("score", later, other, "--out", "x", expect=2)
    for files in ((later, "p.jsonl"), ("p.jsonl", later)):
        assert "reader's file" in braintrace("score", *files, "--out", "x", expect=2)
    wrong = answers_file("d.json", {"c0": "Q"})
    assert "none of its options" in braintrace("score", wrong, "--out", "x", expect=2)


def test_what_a_reader_cannot_see_is_dropped_by_the_next_build(world, braintrace):
    places = ["--scans", plant(world.root / "cohort", {"p": [[Ball((30, 0, 0), 14)]]})]
    braintrace("build", *places, "--out", "items")
    braintrace("read", *places)
    unseen = in_the_page("items")[0]["id"]
    braintrace(
        "score", answers_file("a.json", {unseen: None}), "--judge", "none", "--out", "reader"
    )
    braintrace("build", *places, "--out", "items", "--review", "reader/for-review.csv")
    (held,) = (row for row in read_rows("items/exclusions.csv") if row["subject"] == unseen)
    assert held["detail"] == "reader Zoë Reader: reject (The images do not show it.)"


def test_a_study_has_its_readers_in_the_comparison(braintrace, models, server):
    braintrace("score", answers_file("a.json", {"c0": "A"}), "--judge", "none", "--out", "reader")
    model = {"model": "m", "base_url": server.url}
    study = {"out": "s", "judge": "none", "readers": ["reader"], "models": [model]}
    Path("study.yaml").write_text(json.dumps(study))
    assert "On the instances that Zoë Reader answered" in braintrace("study", "study.yaml")
