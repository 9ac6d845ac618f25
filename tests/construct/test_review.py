"""From review sheets to the next build."""

import os
from pathlib import Path

import pytest
import xlsxwriter

from braintrace_eval.items import load_items
from tests.support.building import built
from tests.support.planting import Ball, egg, plant, read_rows, save_as, save_rows, with_balls
from tests.support.spreadsheets import saved_by_libreoffice


@pytest.fixture
def build(reviewed_build):
    return reviewed_build


def sheet(path, *cells, like="items/review.csv"):
    """The folder's sheet, with these cells in its first rows. Returns those rows' ids."""
    rows = read_rows(like)
    others = dict.fromkeys((name for changed in cells for name in changed), "")
    rows = [others | row | (cells[at] if at < len(cells) else {}) for at, row in enumerate(rows)]
    save_rows(path, rows, ";")
    return [row["item_id"] for row in rows[: len(cells)]]


ACCEPT, REJECT = {"decision": "accept"}, {"decision": "Reject ", "comment": "not visible"}


def test_an_edited_sheet_is_never_rewritten_and_an_empty_cell_elsewhere_undoes_nothing(build):
    before = load_items("items").references
    sheet("b.csv", {})
    rejected, accepted = sheet("items/review.csv", REJECT | {"Initials": "=XY"}, ACCEPT)
    typed = Path("items/review.csv").read_bytes()
    build("--review", "b.csv")
    others = [(r.id, r.options) for r in before if r.id != rejected]
    assert [(r.id, r.options) for r in load_items("items").references] == others
    assert Path("items/review.csv").read_bytes() == typed
    assert "not visible" in Path("items/exclusions.csv").read_text()
    build("--accepted-only")
    assert built() == [accepted]


def test_items_missing_from_an_edited_sheet_go_in_a_second_sheet(build):
    build("--per-template", 1)
    sheet("items/review.csv", ACCEPT)
    assert "review-2.csv" in build()
    rows = read_rows("items/review.csv", ";") + read_rows("items/review-2.csv")
    listed = [row["item_id"] for row in rows]
    assert sorted(listed) == sorted(built())
    (rejected,) = sheet("items/review-2.csv", REJECT, like="items/review-2.csv")
    build()
    assert rejected not in built()


def test_an_item_with_conflicting_decisions_is_excluded_and_agreement_is_reported(build):
    ids = sheet("a.csv", REJECT, REJECT, ACCEPT, ACCEPT)
    sheet("b.csv", ACCEPT, REJECT, ACCEPT, ACCEPT)
    printed = build("--review", "a.csv", "--review", "b.csv")
    assert (
        "conflict" in printed
        and f"{ids[0]} (a.csv: reject (not visible); b.csv: accept)" in printed
    )
    assert "3 of 4 items (75%), Cohen's kappa 0.50" in printed
    assert [id_ in built() for id_ in ids] == [False, False, True, True]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({"template": "reject"}, "is in the column template"),
        ({"comment": "Rejected"}, "is in the column comment"),
        ({"template": "no"}, "the column template was changed"),
        ({"decision": "accept", "answer": "2"}, "the column answer was changed"),
        ({"decision": "maybe"}, "the column decision must be"),
    ],
)
def test_an_invalid_sheet_is_refused_and_the_error_names_the_old_list(build, cells, words):
    sheet("items/review.csv", cells)
    typed = Path("items/review.csv").read_bytes()
    printed = build(expect=2)
    assert "line 2: " in printed and words in printed and "old item list is still there" in printed
    assert Path("items/review.csv").read_bytes() == typed


def test_a_given_sheet_is_remembered_until_it_withdraws_its_decision(build):
    (item,) = sheet("b.csv", REJECT)
    build("--review", "b.csv")
    assert "from an earlier build" in build() and item not in built()
    for cells, is_kept in (({}, False), (ACCEPT, False), ({"decision": "undecided"}, True)):
        sheet("b.csv", cells)  # as a second reviewer's file of the same name might be
        build("--review", "b.csv")
        assert (item in built()) == is_kept


def test_a_rejection_can_be_typed_again_after_it_was_withdrawn(build):
    for cells, is_kept in ((REJECT, False), ({"decision": "undecided"}, True), (REJECT, False)):
        (item,) = sheet("b.csv", cells)
        build("--review", "b.csv")
        assert (item in built()) == is_kept


@pytest.mark.parametrize("name", ["Zoë Reader", "王芳", ""])
def test_no_name_lets_a_later_sheet_accept_what_was_rejected(build, name):
    (item,) = sheet("review.csv", REJECT | {"reviewer": name})
    build("--review", "review.csv")
    sheet("review.csv", ACCEPT | {"reviewer": name})
    for flags in (["--review", "review.csv"], []):
        assert "holds until it is withdrawn" in build(*flags) and item not in built()


def test_every_tab_of_a_workbook_is_read_and_one_without_a_header_is_refused(build):
    def workbook(*tabs):
        with xlsxwriter.Workbook("b.xlsx") as book:
            for rows in tabs:
                tab = book.add_worksheet()
                for number, row in enumerate(rows):
                    tab.write_row(number, 0, row)

    first, second, *_ = built()
    header, notes = ["item_id", "decision"], [["Read on Monday"]]
    workbook(notes, [header, [first, "accept"]], [header, [second, "reject"]], [])
    build("--review", "b.xlsx")
    assert first in built() and second not in built()
    workbook([header, [first, "accept"]], [[second, "reject"]])
    assert "tab Sheet2 has no header row" in build("--review", "b.xlsx", expect=2)


@pytest.mark.parametrize("kind", ["xlsx", "ods"])
def test_a_decision_that_is_merged_over_rows_counts_for_each(build, kind):
    first, second, third, *_ = built()
    with xlsxwriter.Workbook("b.xlsx") as book:
        tab = book.add_worksheet()
        tab.merge_range("B2:C2", "Read on Monday")
        tab.merge_range("B3:B4", "item_id")
        tab.merge_range("C3:C4", "decision")
        tab.write_column("B5", [first, second, None, third])
        tab.merge_range("C5:C7", "reject")
        tab.merge_range("C8:C9", "accept")
    build("--review", "b.xlsx" if kind == "xlsx" else saved_by_libreoffice("b.xlsx", kind))
    assert {first, second, third} & set(built()) == {third}


def test_a_question_in_a_comment_does_not_count_as_a_decision(build):
    (item,) = sheet("b.csv", {"comment": "Reject?"})
    build("--review", "b.csv")
    assert item in built()


def test_a_rejected_item_stays_rejected_under_a_new_id_until_it_is_accepted(world, braintrace):
    def build_with(diameter, *flags):
        for name, image in zip(
            ("flair", "mask"), with_balls(egg(), [Ball((30, 0, 0), diameter)]), strict=True
        ):
            save_as(image, f"cohort/p/0/{name}.nii.gz")
        braintrace("build", "--scans", "cohort/scans.csv", "--out", "items", *flags)
        return next(
            r["item_id"] for r in read_rows("items/review.csv") if "broad_L2_3" in r["item_id"]
        )

    plant(world.root / "cohort", {"p": [[]]})
    first = build_with(14)
    save_rows("no.csv", [{"item_id": first, "decision": "reject", "comment": "too large"}])
    second = build_with(24, "--review", "no.csv")
    assert second != first and second not in built() and any("3D_L2_3" in id_ for id_ in built())
    assert "earlier form of this item. too large" in Path("items/exclusions.csv").read_text()
    save_rows("yes.csv", [{"item_id": second, "decision": "accept"}])
    assert build_with(24, "--review", "yes.csv") in built()
    third = build_with(34)
    assert third in built()
    braintrace(
        "build", "--scans", "cohort/scans.csv", "--out", "items", "--accepted-only", expect=2
    )


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("name", ["findings.jsonl", "review.csv"])
def test_a_file_written_by_a_killed_build_is_not_mistaken_for_an_edit(
    world, braintrace, monkeypatch, name, moment
):
    def replace(source, target):
        if Path(target).name == name:
            if moment == "after":
                os.rename(source, target)
            raise SystemExit(137)
        os.rename(source, target)

    flags = [
        "build",
        "--scans",
        plant(world.root / "cohort", {"p": [[Ball((30, 0, 0), 14)]]}),
        "--out",
        "items",
    ]
    braintrace(*flags)
    plant(world.root / "cohort", {"p": [[Ball((30, 0, 0), 24)]]})
    with monkeypatch.context() as patched:
        patched.setattr(os, "replace", replace)
        braintrace(*flags, expect=137)
    plant(world.root / "cohort", {"p": [[Ball((-30, 0, 0), 14)]]})
    assert (
        "Using the existing file" not in braintrace(*flags)
        and not Path("items/review-2.csv").exists()
    )
    assert "left" in {r.gt_value for r in load_items("items").references}
