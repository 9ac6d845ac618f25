"""What `braintrace build` prints."""

import shlex
from collections import defaultdict
from pathlib import Path

from braintrace_eval.cli.printing import say
from braintrace_eval.construct.build import BuildResult
from braintrace_eval.construct.facts import Exclusion
from braintrace_eval.construct.review.decisions import CONFLICT, ReviewerPair
from braintrace_eval.construct.review.page import PAGE
from braintrace_eval.errors import some
from braintrace_eval.settings import Settings


def _show_exclusions(exclusions: list[Exclusion]) -> None:
    alike = defaultdict(list)
    for each in exclusions:
        alike[each.stage, each.reason].append(each)
    for (stage, reason), own in alike.items():
        say(f"Excluded at {stage}, {len(own):,}: {reason}")
        if stage == "masks" or reason == CONFLICT:  # the user can mend these
            named = (f"{each.subject}{f' ({each.detail})' if each.detail else ''}" for each in own)
            say("  " + some(named, 10, "\n  "))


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
    items, references = built.items, built.items.references
    training = built.training.references if built.training else []
    total = len({reference.item_id for reference in references + training})
    say(
        f"Built {len(references):,} instances of {len({r.template for r in references})} templates "
        f"from {len(items.patients):,} patients: {items.path} (SHA-256 {items.sha256[:12]})"
    )
    if built.training:
        others = len(built.training.patients)
        say(
            f"For training, {len(training):,} instances from {others:,} other patients: "
            f"{built.training.path}"
        )
    _show_exclusions(built.exclusions)
    if built.unchecked:
        say(
            f"{built.unchecked:,} items are marked unchecked: their finding's place is not known, "
            "so it may lie outside the slices shown."
        )
    for pair in built.agreement:
        say(_agreement(pair))
    say(
        f"A reviewer has accepted {built.accepted:,} of the {total:,} items. "
        f"Review them in {out / PAGE}."
    )
    scans = ["--scans", settings.scans] if settings.scans else []
    say(f"Next: braintrace run {shlex.join(['--items', str(out), *scans])} --model NAME --dry-run")
