"""The figures that only a conversation, or the viewer, gives."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from braintrace_eval.analysis.figures import by_axis, figure, outcome, outcomes_on, whole_cases
from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.scoring import Record


def steps_by_predecessor(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Group case steps as `after_passed` or `after_failed`, by the verdict on the step before."""
    after = defaultdict(list)
    for case in whole_cases(records):
        for before, step in pairwise(case):
            if before.passed is not None:
                after["after_passed" if before.passed else "after_failed"].append(step)
    return after


def carry_over(records: Sequence[Record]) -> dict[str, MetricValue]:
    """The pass rate of a step that follows a passed one, and of one that follows a failed one."""
    after = steps_by_predecessor(records)
    return {
        name: figure([outcome(step, step.passed) for step in after[name]])
        for name in sorted(after, reverse=True)
    }


def band_of_views(used: int) -> str:
    """The band that a number of views falls in: 0, 1, 2, 3–4, 5–8 and so on."""
    top = 1 << max(used - 1, 0).bit_length()
    return str(used) if used <= 2 else f"{top // 2 + 1}–{top}"


def by_views(records: Sequence[Record], judge: str) -> dict[str, dict[str, MetricValue]]:
    found = {}
    for name, group in by_axis(records, judge).items():
        bands = defaultdict(list)
        for record in sorted(group, key=lambda record: record.views_used or 0):
            if record.views_used is not None:
                bands[band_of_views(record.views_used)].append(record)
        if bands:
            found[name] = {band: figure(outcomes_on(name, own)) for band, own in bands.items()}
    return found


def figures_of_mode(
    mode: str, views: int | None, records: Sequence[Record], judge: str
) -> dict[str, Any]:
    """The fields that a mode adds to a `Summary`."""
    if mode == "conversation":
        return {"mode": mode, "carry_over": carry_over(records)}
    if mode == "viewer":
        return {"mode": mode, "views": views, "by_views": by_views(records, judge)}
    return {}
