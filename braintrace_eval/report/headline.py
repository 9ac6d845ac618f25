"""This module lays out a run's main scores as plain tables, for the terminal and notebooks."""

from braintrace_eval.analysis import detection
from braintrace_eval.analysis.figures import AXES, EXACT_MATCH, HEADLINE
from braintrace_eval.analysis.results import Summary
from braintrace_eval.analysis.summary import baselines, exact_match_apart
from braintrace_eval.core.errors import that_apply
from braintrace_eval.items.taxonomy import GROUP_NAMES
from braintrace_eval.report.caveats import caveats, who_answered
from braintrace_eval.report.formats import Cell, Table, points, run_name, span, with_interval
from braintrace_eval.runs import Run
from braintrace_eval.scoring.judge.base import KEYWORDS

CHANGES_MEANING = (
    "The Changes column is the percentage of instances whose chosen option or verdict differs "
    "between repeats."
)
_COUNT_NAMES = {
    "scored": "scored",
    "missing": "missing",
    "no_evidence": "with no evidence",
    "rejected": "rejected by a content filter",
    "error": "not answered yet",
    "unjudged": "not judged",
    "settled": "settled as incorrect",
    "unparsed": "with no readable choice",
    "cut_off": "cut off",
    "not_shown": "that the images do not show",
}


def naming_who_answered(run: Run, table: Table) -> Table:
    """Return a table with its title extended to say who answered or judged a run.

    Only a human or a substitute model is named.
    """
    return table._replace(title=", ".join([table.title, *who_answered(run.info)]))


def _headline_row(run: Run, name: str) -> list[Cell]:
    summary = run.summary
    figure, axis = summary.headline[name], AXES[name]
    track, changes = baselines(summary, name), summary.changes.get(name)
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
        track.balanced if track else None,
        *([changes.value if changes else None] if summary.repeats else []),
        figure.n,
        ", ".join(that_apply(remarks)),
    ]


def _headline_table(run: Run) -> Table:
    info, summary = run.info, run.summary
    title = (
        f"{run_name(run)}: protocol {info.protocol}{' with a legend' * info.has_legend}, "
        f"image cap {info.image_cap}, judge {info.judge}"
    )
    title = ", ".join([title, *info.scope_labels])
    header = ["Score", "%", "95% interval", "Chance", "Majority", "Balanced", "n", ""]
    if summary.repeats:
        title += f", mean of {summary.repeats} repeats"
        header.insert(header.index("n"), "Changes")
    names = [name for name in HEADLINE if name in summary.headline]
    names += [exact for name, exact in EXACT_MATCH.items() if exact_match_apart(summary, name)]
    rows = [_headline_row(run, name) for name in names]
    return naming_who_answered(run, Table("headline", title, header, rows))


def tables_of_orders(summary: Summary) -> list[Table]:
    """Build the tables of accuracy by option order and of letter bias from a run's summary.

    The list is empty unless the run used the ablation `rotated`.
    """
    orders: list[list[Cell]] = [
        [AXES[name].title, with_interval(each), with_interval(summary.headline.get(name))]
        for name, each in summary.each_order.items()
    ]
    letters: list[list[Cell]] = [
        [letter, each.chosen, each.right, points(each.value or 0), span(each.ci95), each.n]
        for letter, each in summary.letters.items()
    ]
    of_letters = ["Letter", "Chosen (%)", "Correct option (%)", "Bias", "95% interval", "n"]
    tables = [
        Table(
            "orders",
            "Accuracy (%) when the options are reordered",
            ["Score", "In one order", "In every order"],
            orders,
        ),
        Table("letters", "Bias towards each option letter, over all orders", of_letters, letters),
    ]
    return [table for table in tables if table.rows]


def tables_of_detection(summary: Summary) -> list[Table]:
    """Build a run's table of sensitivity and false alarms, if it has questions about change."""
    names = GROUP_NAMES["template"] | {detection.ALL: "All questions about change"}
    rows: list[list[Cell]] = [
        [
            names[group],
            *(cell for _, rate in rates for cell in (with_interval(rate), rate and rate.n)),
        ]
        for group, rates in summary.change_detection.items()
    ]
    header = ["Questions", "Sensitivity", "With change", "False-alarm rate", "Without change"]
    title = "How often (%) a change is reported, with and without a true change"
    return [Table("detection", title, header, rows)] if rows else []


def tables_of_run(run: Run) -> list[Table]:
    """Return a run's headline table, and any tables on views, change or option order."""
    rows: list[list[Cell]] = [
        [AXES[name].title, band, figure.value, span(figure.ci95), figure.n]
        for name, bands in run.summary.by_views.items()
        if name in HEADLINE
        for band, figure in bands.items()
    ]
    views = Table(
        "views",
        "Scores by the number of views used",
        ["Score", "Views", "%", "95% interval", "n"],
        rows,
    )
    further = [*tables_of_detection(run.summary), *tables_of_orders(run.summary)]
    return [_headline_table(run), *([views] if rows else []), *further]


def notes_on_run(run: Run) -> list[str]:
    """Return the notes to print under a run's tables: counts, carry-over and caveats."""
    counts = run.summary.counts
    parts = (f"{n:,} {_COUNT_NAMES[name]}" for name, n in counts if n and name in _COUNT_NAMES)
    carry_over = (
        f"Step Pass {name.replace('_', ' a ')} step: {with_interval(figure)}, n = {figure.n:,}."
        for name, figure in run.summary.carry_over.items()
    )
    over = " over all repeats" if run.repeats else ""
    instances = f"{counts.instances:,} instances{over}: {', '.join(parts)}."
    changes = [CHANGES_MEANING] if run.repeats else []
    return [instances, *changes, *carry_over, *caveats(run.info, run.summary)]
