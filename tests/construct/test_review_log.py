"""Whichever sheets arrive, in any order and however often, they give the same log."""

import random
from itertools import count

import pytest

from braintrace_eval.construct.review.decisions import Decisions
from braintrace_eval.construct.review.entries import entries_in
from braintrace_eval.construct.review.folder import ReviewSheets
from braintrace_eval.construct.stage_files import BuildFolder
from tests.support.planting import save_rows

ITEMS = [f"built_broad_L1_3_{n}" for n in "abc"]
NAMES = ["", "XY", "XY", "Dr Zoë Reader", "Zoë Reader", "王芳", "王芳"]


def some_time(rng):
    """Clocks are wrong, so a time says nothing about the order."""
    return f"at 2026-01-01T10:00:{rng.randrange(60):02}.000Z"


def some_saves(rng):
    """Return sheets as pages save them: each has all of one browser's entries so far."""
    logs, saves, ids = {f"k{n}": [] for n in range(rng.randint(2, 5))}, [], count()
    for _ in range(40):
        browser, item = rng.choice(list(logs)), rng.choice(ITEMS)
        decision = rng.choice(["accept", "reject", "reject", "undecided", "", ""])
        shown = [row for log in logs.values() for row in log if row["item_id"] == item]
        named = rng.sample(shown, min(len(shown), rng.randrange(3))) if decision else []
        entry = f"{(decision or 'c')[0]}{next(ids):012x}"
        logs[browser].append(
            {
                "item_id": item,
                "decision": decision,
                "comment": "" if decision else f"Comment {entry}",
                "entry": entry,
                "replaces": " ".join(row["entry"] for row in named),
                "decided": some_time(rng),
                "browser": browser,
            }
        )
        if rng.random() < 0.4:
            signed = {"reviewer": rng.choice(NAMES), "saved": some_time(rng)}
            saves.append([row | signed for row in logs[browser]])
    return saves


def after_builds(root, saves, rng):
    """Give the sheets to several builds, some twice, under file names that others have had."""
    root.mkdir()
    folder, waiting = BuildFolder(root / "items"), [*saves, *rng.choices(saves, k=4)]
    rng.shuffle(waiting)
    while waiting:
        paths = [root / name for name in rng.sample("abc", rng.randint(1, min(3, len(waiting))))]
        for path in paths:
            rows = waiting.pop()
            save_rows(path.with_suffix(".csv"), rng.sample(rows, len(rows)), rng.choice(",;"))
        ReviewSheets(folder, [path.with_suffix(".csv") for path in paths]).remember()
    return entries_in(ReviewSheets(folder, []).all)


@pytest.mark.parametrize("seed", range(25))
def test_sheets_merge_to_the_same_decisions_and_every_comment(tmp_path, seed):
    rng = random.Random(seed)
    saves = some_saves(rng)
    log, again = (after_builds(tmp_path / name, saves, rng) for name in "12")
    assert log == again

    rows = {row["entry"]: row for sheet in saves for row in sheet}
    named = {id_ for row in rows.values() for id_ in row["replaces"].split()}
    assert sorted((e.id, e.comment) for e in log) == sorted(
        (id_, row["comment"]) for id_, row in rows.items()
    )
    decisions = Decisions(log, {})
    for item in ITEMS:
        own = [row for row in rows.values() if row["item_id"] == item]
        standing = {row["decision"] for row in own if row["entry"] not in named}
        held = decisions.exclusion(item, accepted_only=False)
        assert bool(held) == ("reject" in standing)
        assert decisions.is_accepted(item) == ("accept" in standing and not held)
        assert not held or all(row["comment"] in held.detail for row in own)


def decisions_of(tmp_path, *sheets):
    paths = [tmp_path / f"{number}.csv" for number in range(len(sheets))]
    for path, rows in zip(paths, sheets, strict=True):
        save_rows(path, rows)
    return Decisions(entries_in(ReviewSheets(BuildFolder(tmp_path / "items"), paths).all), {})


def of_version_2(decision, comment, browser, minute):
    time = f"at 2026-01-01T10:0{minute}:00.000Z"
    signed = {"reviewer": "Zoë Reader", "decided": time, "saved": time, "browser": browser}
    return [{"item_id": ITEMS[0], "decision": decision, "comment": comment, **signed}]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("second", "held"),
    [
        (("", "see TP1", "k2"), "Zoë Reader: reject (faint | see TP1)"),
        (("reject", "blurred", "k1"), "Zoë Reader: reject (faint | blurred)"),
        (("accept", "", "k2"), "Zoë Reader: accept and reject (faint)"),
        (("accept", "", "k1"), None),
        (("undecided", "", "k1"), None),
    ],
)
def test_in_sheets_of_version_2_only_the_same_browser_replaces_a_decision(
    tmp_path, second, held, order
):
    sheets = [of_version_2("reject", "faint", "k1", 1), of_version_2(*second, 2)]
    decisions = decisions_of(tmp_path, *sheets[::order])
    exclusion = decisions.exclusion(ITEMS[0], accepted_only=False)
    assert (exclusion and exclusion.detail) == held
    assert decisions.entries[ITEMS[0]][0].comment == "faint"


def test_a_rejection_typed_over_a_saved_acceptance_outlives_that_acceptance(tmp_path):
    (row,) = of_version_2("accept", "", "k1", 1)
    accepted = row | {"entry": "a" + 12 * "0", "replaces": ""}
    undone = row | {"decision": "undecided", "entry": "u" + 12 * "1", "replaces": accepted["entry"]}
    decisions = decisions_of(tmp_path, [accepted | {"decision": "reject"}], [accepted, undone])
    assert [entry.decision for entry in decisions.standing(ITEMS[0])] == ["reject"]


@pytest.mark.parametrize("entry", ["r" + 12 * "0", ""])
def test_undecided_typed_over_a_saved_rejection_withdraws_it(tmp_path, entry):
    row = of_version_2("reject", "faint", "k1", 1)[0] | {"entry": entry}
    decisions = decisions_of(tmp_path, [row | {"decision": "undecided"}], [row])
    assert not decisions.standing(ITEMS[0]) and len(decisions.entries[ITEMS[0]]) == 2
