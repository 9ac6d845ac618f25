"""A run's main figures as a plain table, for the terminal and for a notebook."""

from braintrace_eval.analysis.figures import AXES, EXACT_MATCH, HEADLINE
from braintrace_eval.analysis.summary import baselines, exact_match_apart
from braintrace_eval.errors import that_apply
from braintrace_eval.report.caveats import who_answered
from braintrace_eval.report.formats import Cell, Table, run_name, span
from braintrace_eval.runs import Run
from braintrace_eval.scoring.judge.base import KEYWORDS

_COUNT_NAMES = {
    "scored": "scored",
    "missing": "missing",
    "no_evidence": "with no evidence",
    "rejected": "rejected by a content filter",
    "error": "not answered yet",
    "unjudged": "not judged",
    "settled": "settled as wrong",
    "unparsed": "with no readable choice",
    "cut_off": "cut off",
}


def naming_who_answered(run: Run, table: Table) -> Table:
    """Adds to the title what answered, if that is not the model asked for."""
    return table._replace(title=", ".join([table.title, *who_answered(run.info)]))


def _headline_row(run: Run, name: str) -> list[Cell]:
    summary = run.summary
    figure, axis = summary.headline[name], AXES[name]
    track = baselines(summary, name)
    remarks = [
        figure.value is None and f"pending: {span(figure.bounds)}",
        figure.partial and "partial",
        figure.judge == KEYWORDS and "keywords judge",
        figure.judge and run.info.judge_failed and "judge failed its trial",
    ]
    return [
        axis.title,
        figure.value,
        span(figure.ci95),
        track.chance if track else None,
        track.majority if track else None,
        figure.n,
        ", ".join(that_apply(remarks)),
    ]


def headline_table(run: Run) -> Table:
    info, summary = run.info, run.summary
    title = (
        f"{run_name(run)}: protocol {info.protocol}, image cap {info.image_cap}, judge {info.judge}"
    )
    header = ["Figure", "%", "95% interval", "Chance", "Majority", "n", ""]
    names = [name for name in HEADLINE if name in summary.headline]
    names += [exact for name, exact in EXACT_MATCH.items() if exact_match_apart(summary, name)]
    rows = [_headline_row(run, name) for name in names]
    return naming_who_answered(run, Table("headline", title, header, rows))


def counts_in_words(run: Run) -> str:
    counts = run.summary.counts
    parts = (f"{n:,} {_COUNT_NAMES[name]}" for name, n in counts if n and name in _COUNT_NAMES)
    return f"{counts.instances:,} instances: {', '.join(parts)}."
