"""These functions print the result of `braintrace build`."""

import shlex
from collections import defaultdict
from pathlib import Path

from braintrace_eval.cli.printing import say, show_table
from braintrace_eval.config.settings import Settings
from braintrace_eval.construct import alignment
from braintrace_eval.construct.alignment import RegisteredPair
from braintrace_eval.construct.balance import FEWEST_TO_BALANCE, ONE_ANSWER
from braintrace_eval.construct.build import BuildResult
from braintrace_eval.construct.review.decisions import CONFLICT, ReviewerPair
from braintrace_eval.construct.review.page import PAGE
from braintrace_eval.core.errors import count, so_many_are, some
from braintrace_eval.items.item_list import TRAIN
from braintrace_eval.report.formats import Cell, Table
from braintrace_eval.sources.own.pseudonyms import KEY_FILE, in_users_names


def _show_exclusions(built: BuildResult) -> None:
    by_reason = defaultdict(list)
    for each in built.exclusions:
        by_reason[each.stage, each.reason].append(each)
    for (stage, reason), excluded in by_reason.items():
        say(f"{count(len(excluded), 'exclusion')} in the stage `{stage}`: {reason}")
        if stage in ("scans", "masks") or reason in (
            CONFLICT,
            ONE_ANSWER,
        ):  # the user can fix these
            named = (
                f"{each.subject}{f' ({each.detail})' if each.detail else ''}" for each in excluded
            )
            say("  " + in_users_names(some(named, 10, "\n  "), built.users_names))
        if reason == CONFLICT:
            say(
                "  A rejection holds until it is withdrawn, even if its reviewer accepts the item "
                "later. Withdraw it on the new review page. In a typed sheet, change it to "
                "`undecided` and give the same file again."
            )


def _show_registrations(pairs: list[RegisteredPair], out: Path) -> None:
    aligned = sum(pair.aligned == "yes" for pair in pairs)
    say(
        f"Registered {count(len(pairs), 'pair')} of scans. Aligned: {aligned:,}. "
        f"See {out / alignment.FILE}."
    )


def _show_guessers(built: BuildResult) -> None:
    if built.guessed:
        rows: list[list[Cell]] = [
            [each.guesser, f"{each.score:.1%}", f"{each.chance:.1%}"] for each in built.guessed
        ]
        held_out = count(built.guessed[0].items, "multiple-choice item")
        title = f"Programs that guess without comparing images, tested by patient on {held_out}"
        show_table(Table("guessers", title, ["guesser", "score", "chance"], rows))
    for split in built.pilots:
        which = f"The {split} split" if built.other_splits else "This"
        say(
            f"{which} is a pilot: with under {FEWEST_TO_BALANCE} patients, it is too small to "
            "balance, so a model may score well by guessing."
        )


def _agreement(pair: ReviewerPair) -> str:
    title = f"Agreement of {pair.first} and {pair.second}"
    if not pair.shared:
        return f"{title}: they have decided no item in common."
    kappa = "undefined" if pair.kappa is None else f"{pair.kappa:.2f}"
    return (
        f"{title}: {pair.alike:,} of {pair.shared:,} items ({pair.alike / pair.shared:.0%}), "
        f"Cohen's kappa {kappa}."
    )


def show_built(built: BuildResult, out: Path, settings: Settings) -> None:
    """Print what a build made and excluded, the state of its review, and the next command."""
    items, references = built.items, built.items.references
    total = len({r.item_id for each in (items, *built.other_splits) for r in each.references})
    say(
        f"Built {count(len(references), 'instance')} of "
        f"{count(len({r.template for r in references}), 'template')} from "
        f"{count(len(items.patients), 'patient')}: {items.path} (SHA-256 {items.sha256[:12]})"
    )
    for other in built.other_splits:
        say(
            f"For {'training' if other.split == TRAIN else other.split}, "
            f"{count(len(other.instances), 'instance')} from "
            f"{count(len(other.patients), 'other patient')}: {other.path}"
        )
    if built.registrations:
        _show_registrations(built.registrations, out)
    _show_exclusions(built)
    _show_guessers(built)
    if built.unchecked:
        say(
            f"{so_many_are(built.unchecked, 'item')} marked unchecked: the finding's location is "
            "not known, so it may lie outside the slices shown."
        )
    for pair in built.agreement:
        say(_agreement(pair))
    say(
        f"A reviewer has accepted {built.accepted:,} of the {total:,} items. "
        f"Review them in {out / PAGE}."
    )
    if built.users_names:
        say(f"Patients have pseudonyms. Their key is {out / KEY_FILE}: keep it private.")
    rows: list[list[Cell]] = [list(each) for each in built.yields]
    show_table(Table("yield", "Yield", ["", "given", "gave a question"], rows))
    scans = ["--scans", settings.scans] if settings.scans else []
    say(f"Next: braintrace run {shlex.join(['--items', str(out), *scans])} --model NAME --dry-run")
