"""The tables of paired differences and ranks. Programs read their names and columns."""

from itertools import combinations

from braintrace_eval.analysis.comparison import rank_correlation
from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import Cell, Table, p_value, points, span

PAIR_TABLES = ("differences", "detectable", "ranks", "rank-agreement")
UNLIKE_THE_BOARD = (
    "The leaderboard uses the same test, but corrects within each figure, over all of its models, "
    "and lets them share a rank unless a lead is significant. "
    "So it can count a lead that this does not."
)


def _differences(comparison: Comparison) -> Table:
    scores = ["score A (%)", "score B (%)", "difference", "low", "high"]
    return Table(
        "differences",
        "Paired differences on shared instances, A less B, with 95% intervals over patients",
        ["figure", "A", "B", "n", *scores, "p", "p (Holm)"],
        [
            [figure, a, b, t.n, t.first, t.second, t.difference, *t.ci95, t.p, p_holm]
            for figure, a, b, t, p_holm in comparison.tests
        ],
        plain=("p", "p (Holm)"),
    )


def _detectable(comparison: Comparison) -> Table:
    return Table(
        "detectable",
        "The least difference that each test would find about three times in four, uncorrected",
        ["figure", "A", "B", "patients", "only A right", "only B right", "detectable difference"],
        [
            [figure, a, b, t.patients, t.only_first, t.only_second, t.detectable]
            for figure, a, b, t, _ in comparison.tests
        ],
    )


def _ranks(comparison: Comparison) -> Table:
    ranks, rows = comparison.ranks, list[list[Cell]]()
    for run in comparison.runs if ranks else ():
        own = [ranked[run] for ranked in ranks.values() if run in ranked]
        spread = max(own) - min(own) if own else None
        rows.append([run, *(ranked.get(run) for ranked in ranks.values()), spread])
    title = "Rank on each axis, by score alone, whether or not a lead is significant"
    return Table("ranks", title, ["run", *ranks, "spread"], rows)


def _rank_agreement(comparison: Comparison) -> Table:
    ranks = comparison.ranks
    return Table(
        "rank-agreement",
        "How far the axes agree on the ranks",
        ["axis", "other axis", "Kendall tau"],
        [[a, b, rank_correlation(ranks[a], ranks[b])] for a, b in combinations(ranks, 2)],
        plain=["Kendall tau"],
    )


def pair_tables(comparison: Comparison) -> list[Table]:
    tables = (make(comparison) for make in (_differences, _detectable, _ranks, _rank_agreement))
    return [table for table in tables if table.rows]


def with_remarks(table: Table, comparison: Comparison) -> Table:
    """The table with a column of remarks on each row's runs, since a CSV file has no notes."""
    columns = [at for at, heading in enumerate(table.header) if heading in ("A", "B", "run")]
    remarks = [
        comparison.remarks_on(*([str(row[at]) for at in columns] or comparison.runs))
        for row in table.rows
    ]
    if not any(remarks):
        return table
    rows = [[*row, remark] for row, remark in zip(table.rows, remarks, strict=True)]
    return table._replace(header=[*table.header, "remarks"], rows=rows)


def notes_on(table: Table, comparison: Comparison) -> list[str]:
    about_tests = [comparison.method, UNLIKE_THE_BOARD] if table.name == "differences" else []
    return [*about_tests, *comparison.notes]


def for_terminal(comparison: Comparison) -> list[Table]:
    """The tables of differences and ranks for the terminal, with the figures' plain names."""
    differences = Table(
        "differences",
        "Paired differences on shared instances, A less B, in points",
        ["Figure", "A", "B", "A %", "B %", "A less B", "95% interval", "p", "Holm", "Detectable"],
        [
            [
                *(HEADLINE[figure].title, a, b, t.first, t.second, points(t.difference)),
                *(span(t.ci95), p_value(t.p), p_value(p_holm), t.detectable),
            ]
            for figure, a, b, t, p_holm in comparison.tests
        ],
    )
    ranks = _ranks(comparison)
    titles = [HEADLINE[figure].title for figure in comparison.ranks]
    return [differences, *([ranks._replace(header=["Run", *titles, "Spread"])] if titles else [])]
