"""The tables of twins and of repeats."""

from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.analysis.pairs import effect_of
from braintrace_eval.evidence.ablations import TWIN_NAMES
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.publication.grids import Grid
from braintrace_eval.runs.twins import twins_of_run

TWIN_EFFECTS = (
    "For reversed and mirrored twins, the effect is the percentage of pairs that are both right, "
    "less that by guessing, which is the model's own two answers in either order. For the others, "
    "it is the drop in percent right. It is above zero for a model that looks, except in the "
    "control. The 95% intervals are those of the paired sign-flip test over patients, uncorrected."
)
_CHANGES = (
    "The percentage of instances whose chosen option, or whose verdict, is not the same in every "
    "repeat. With 95% intervals over patients."
)


def twins_grid(comparison: Comparison) -> Grid:
    of_run = {}
    for name, run in comparison.runs.items():
        twins = twins_of_run(run.first)
        effects = [effect_of(twins[kind].pairs) if kind in twins else None for kind in TWIN_NAMES]
        if any(effects):
            of_run[name] = [effect and effect.size for effect in effects]
    notes = [TWIN_EFFECTS]
    if any(comparison.runs[name].repeats for name in of_run):
        notes.append("Of repeats, the first has twins.")
    return Grid("twins", "Twins", notes, list(TWIN_NAMES.values()), of_run)


def repeats_grid(comparison: Comparison) -> Grid:
    changes = {name: run.summary.changes for name, run in comparison.runs.items() if run.repeats}
    figures = [name for name in HEADLINE if any(name in own for own in changes.values())]
    of_run = {name: list(map(own.get, figures)) for name, own in changes.items() if own}
    columns = [HEADLINE[name].title for name in figures]
    return Grid("repeats", "How often the answer changes", [_CHANGES], columns, of_run)
