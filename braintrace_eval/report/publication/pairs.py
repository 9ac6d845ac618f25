"""This module builds the tables of paired differences and of ranks.

Programs read the columns of their CSV files, so those must not change.
"""

from collections import defaultdict
from itertools import combinations

from braintrace_eval.analysis.comparison import rank_correlation, spread
from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.report.comparison import Comparison, PairTest
from braintrace_eval.report.filters import in_address
from braintrace_eval.report.formats import ABSENT, p_value, percent, points, span
from braintrace_eval.report.publication.tables import (
    Publication,
    ResultsCell,
    ResultsRow,
    ResultsTable,
    row_of,
)

_COLUMNS = ("n", "A", "B", "A minus B", "p", "p (Holm)", "Detectable")
_DIFFERENCES = (
    "Accuracy in percent on the shared instances, and the difference with its 95% interval over "
    "patients. Bold marks a significant difference. Detectable is the smallest difference that "
    "the uncorrected test would find about three times in four."
)
_RANKS = (
    "Runs are ranked by score alone, so a difference in rank may not be significant. Tied runs "
    "share a range of ranks. A score is omitted if it is pending, not comparable, or the same "
    "for all runs."
)
_SPREAD = (
    "Spread is the smallest possible gap between a run's best and worst rank, however its ties "
    "are broken."
)


def _row(comparison: Comparison, test: PairTest) -> ResultsRow:
    result = test.result
    scores = [f"{result.n:,}", percent(result.first), percent(result.second)]
    difference = ResultsCell(points(result.difference), span(result.ci95), bool(test.winner))
    after = [p_value(result.p), p_value(test.p_holm), percent(result.detectable)]
    cells = [*map(ResultsCell, scores), difference, *map(ResultsCell, after)]
    obstacle = comparison.why_not_comparable(test.figure, *test.lead)
    return ResultsRow(f"{test.first} against {test.second}", cells, [obstacle] if obstacle else ())


def _record(comparison: Comparison, test: PairTest) -> dict[str, object]:
    result = test.result
    return {
        "figure": test.figure,
        "A": test.first,
        "B": test.second,
        "n": result.n,
        "score A": result.first,
        "score B": result.second,
        "difference": result.difference,
        "low": result.ci95[0],
        "high": result.ci95[1],
        "p": result.p,
        "p (Holm)": test.p_holm,
        "patients": result.patients,
        "only A right": result.only_first,
        "only B right": result.only_second,
        "detectable difference": result.detectable,
        "remarks": comparison.remarks_on(test.first, test.second),
    }


def _notes(comparison: Comparison, names: list[str]) -> list[str]:
    holders = defaultdict(list)
    for name, remark in ((n, r) for n in names for r in comparison.remarks[n] if r != "baseline"):
        holders[remark].append(name)
    remarks = (f"{'All' if own == names else ', '.join(own)}: {r}." for r, own in holders.items())
    return [*remarks, *comparison.notes_on(names)]


def differences(comparison: Comparison) -> Publication:
    tables = []
    for figure, axis in HEADLINE.items():
        if tests := [test for test in comparison.tests if test.figure == figure]:
            names = [name for name in comparison.runs if any(name in test.lead for test in tests)]
            table = ResultsTable(
                f"differences-{in_address(figure)}",
                f"{axis.title}: paired differences",
                [
                    _DIFFERENCES,
                    comparison.method,
                    *comparison.powerless_notes(),
                    *_notes(comparison, names),
                ],
                _COLUMNS,
                [_row(comparison, test) for test in tests],
                first_column="A against B",
            )
            tables.append(table)
    return Publication("differences", tables, [_record(comparison, t) for t in comparison.tests])


def ranked_runs(comparison: Comparison) -> list[str]:
    return [n for n in comparison.runs if any(n in own for own in comparison.places.values())]


def notes_on_ranks(comparison: Comparison) -> list[str]:
    return [_RANKS, *comparison.notes_on(ranked_runs(comparison))]


def ranks(comparison: Comparison) -> Publication:
    if not (places := comparison.places):
        return Publication("ranks", [], [])
    taus = {(a, b): rank_correlation(places[a], places[b]) for a, b in combinations(places, 2)}
    rows, records = [], list[dict[str, object]]()
    for name in ranked_runs(comparison):
        own = {figure: ranked.get(name) for figure, ranked in places.items()}
        moves = spread(list(filter(None, own.values())))
        texts = [*(str(place or ABSENT) for place in own.values()), str(moves)]
        rows.append(row_of(comparison, name, list(map(ResultsCell, texts))))
        records.append(
            {"run": name, **{figure: place and place.rank for figure, place in own.items()}}
            | {"spread": moves, "remarks": comparison.remarks_on(name)}
            | {f"Kendall tau: {a}, {b}": tau for (a, b), tau in taus.items()}
        )
    titles = {figure: HEADLINE[figure].title for figure in places}
    agreement = [
        ResultsRow(
            f"Kendall's tau with {titles[a]}",
            [
                ResultsCell(f"{tau:.2f}" if (tau := taus.get((a, b))) is not None else ABSENT)
                for b in (*places, "")
            ],
        )
        for a in list(places)[:-1]
    ]
    notes = [_SPREAD, *notes_on_ranks(comparison)]
    table = ResultsTable("ranks", "Ranks", notes, [*titles.values(), "Spread"], rows, agreement)
    return Publication("ranks", [table], records)
