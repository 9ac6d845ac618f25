"""This module builds the tables of paired differences and of ranks.

Programs read the columns of their CSV files, so those must not change.
"""

from collections import Counter, defaultdict
from itertools import combinations

from braintrace_eval.analysis.comparison import rank_correlation, spread
from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.core.errors import that_apply
from braintrace_eval.report.comparison import Comparison, PairTest
from braintrace_eval.report.formats import ABSENT, points, span
from braintrace_eval.report.publication.tables import (
    ResultsCell,
    ResultsRow,
    ResultsTable,
    caption_notes,
    table_of_runs,
)

_MAX_PAIRS = 40  # rows that fit on a page
_DIFFERENCES = (
    "The difference in accuracy, in points, with its 95% interval over patients. Bold marks a "
    "significant difference."
)
RANKS = (
    "Runs are ranked by score alone, so a difference in rank may not be significant. Tied runs "
    "share a range of ranks. A score is omitted if it is pending, not comparable, or the same "
    "for all runs."
)
_SPREAD = (
    "Spread is the smallest possible gap between a run's best and worst rank, however its ties "
    "are broken."
)


def _cell(test: PairTest | None) -> ResultsCell:
    if test is None:
        return ResultsCell(ABSENT)
    return ResultsCell(points(test.result.difference), span(test.result.ci95), bool(test.winner))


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


def differences(comparison: Comparison) -> ResultsTable:
    """Return a table with a row for each tested pair of runs, and a column for each score.

    If the pairs do not fit on a page, the rows are those of the baseline or of the leading model.
    """
    tests: dict[tuple[str, str], dict[str, PairTest]] = defaultdict(dict)
    for test in comparison.tests:
        tests[test.first, test.second][test.figure] = test
    figures = list(dict.fromkeys(test.figure for test in comparison.tests))
    notes = [_DIFFERENCES, comparison.method, *comparison.powerless_notes()]
    if len(tests) > _MAX_PAIRS:
        leads = Counter(test.lead[0] for test in comparison.tests)
        chosen = comparison.baseline or leads.most_common(1)[0][0]
        notes.append(f"Of {len(tests)} tested pairs, only those with {chosen} are listed.")
        tests.clear()
        for test in comparison.tests_of(chosen):
            tests[test.second, chosen][test.figure] = test.seen_from(test.second)
    title, first = "Paired differences", "Pair"
    if len(common := {second for _, second in tests}) == 1 < len(tests):
        title, first = f"Each model minus {min(common)}", "Model"
    rows = [
        ResultsRow(
            pair[0] if first == "Model" else " minus ".join(pair),
            [_cell(own.get(figure)) for figure in figures],
            that_apply(dict.fromkeys(comparison.why_not_comparable(f, *pair) for f in own)),
        )
        for pair, own in tests.items()
    ]
    notes += caption_notes(comparison, dict.fromkeys(name for pair in tests for name in pair))
    columns = [HEADLINE[figure].title for figure in figures]
    table = ResultsTable("differences", title, notes, columns, rows, (), (), first)
    return table._replace(records=[_record(comparison, test) for test in comparison.tests])


def ranks(comparison: Comparison) -> ResultsTable:
    places = comparison.places
    taus = {(a, b): rank_correlation(places[a], places[b]) for a, b in combinations(places, 2)}
    rows, records = {}, list[dict[str, object]]()
    for name in (n for n in comparison.runs if any(n in own for own in places.values())):
        own = {figure: ranked.get(name) for figure, ranked in places.items()}
        moves = spread(list(filter(None, own.values())))
        texts = [*(str(place or ABSENT) for place in own.values()), str(moves)]
        rows[name] = list(map(ResultsCell, texts))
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
    columns = [*titles.values(), "Spread"]
    table = table_of_runs(comparison, "ranks", "Ranks", [_SPREAD, RANKS], columns, rows)
    return table._replace(baselines=agreement, records=records)
