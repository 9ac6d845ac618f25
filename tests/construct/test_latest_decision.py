"""However reviewers, computers, saves and builds are interleaved, the latest decision stands."""

import random
from collections import defaultdict
from itertools import count

import pytest

from braintrace_eval.construct.review.decisions import Decisions
from braintrace_eval.construct.review.folder import ReviewSheets
from braintrace_eval.construct.stage_files import BuildFolder
from tests.support.planting import save_rows

ITEMS = [f"built_broad_L1_3_{n}" for n in "abc"]


class Desk:
    """What a page keeps in one browser, and writes in its sheets."""

    def __init__(self, person, browser, name):
        self.person, self.browser, self.name = person, browser, name
        self.made, self.has_given_name = {}, False

    def sheet(self, now):
        signed = {
            "reviewer": self.name * self.has_given_name,
            "saved": now,
            "browser": self.browser,
        }
        return [
            {"item_id": item, "decision": decision, "decided": decided, **signed}
            for item, (decided, decision) in self.made.items()
        ]


def some_desks(rng):
    """Those with a full name have several computers. The others share initials, or have none."""
    names = rng.choices(["XY", "XY", ""], k=rng.randrange(3)) + rng.sample(
        ["Zoë Reader", "Ann Other"], rng.randint(1, 2)
    )
    return [
        Desk(person, f"k{person}{number}", name)
        for person, name in enumerate(names)
        for number in range(rng.randint(1, 3) if " " in name else 1)
    ]


def latest_by_reviewer(given):
    """A computer's sheets are its person's once any of them has had the name."""
    named = {desk for desk, rows in given if rows[0]["reviewer"]}
    latest = defaultdict(dict)
    for desk, rows in given:
        who = desk.person if desk in named and " " in desk.name else desk.browser
        for row in rows:
            own = latest[row["item_id"]]
            own[who] = max(own.get(who, ()), (row["decided"], row["decision"]))
    return {item: sorted(own.values()) for item, own in latest.items()}


@pytest.mark.parametrize("seed", range(60))
def test_only_the_latest_decision_of_each_reviewer_counts(tmp_path, seed):
    rng, folder = random.Random(seed), BuildFolder(tmp_path / "items")
    clock = (f"at 2026-01-01T10:00:00.{tick:03}Z" for tick in count())
    desks, saves, given = some_desks(rng), [], []
    for _ in range(6):
        for desk in rng.choices(desks, k=8):
            decision = rng.choice(["accept", "accept", "reject", "reject", "undecided"])
            desk.made[rng.choice(ITEMS)] = next(clock), decision
        for desk in rng.sample(desks, len(desks)):
            desk.has_given_name |= rng.random() < 0.6
            if desk.made and rng.random() < 0.7:
                saves.append((desk, desk.sheet(next(clock))))
        # Sheets come late, twice and out of order, under file names that others have had.
        arrived = rng.sample(saves, min(len(saves), rng.randrange(4)))
        paths = rng.sample([tmp_path / name for name in ("a.csv", "b.csv", "c.csv")], len(arrived))
        for path, (_, rows) in zip(paths, arrived, strict=True):
            save_rows(path, rng.sample(rows, len(rows)), rng.choice(",;"))
        given += arrived

        sheets = ReviewSheets(folder, paths)
        sheets.remember()
        for read in (sheets, ReviewSheets(folder, [])):
            found = {
                item: sorted((f"at {opinion.decided}", opinion.decision) for opinion in own)
                for item, own in Decisions.of(read.all).opinions.items()
            }
            assert found == latest_by_reviewer(given)
