"""The main table, and those by level, evidence demand and open-ended group."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from braintrace_eval.analysis.figures import AXES, EXACT_MATCH, HEADLINE, PAPERS_FIGURES
from braintrace_eval.analysis.results import GroupValue, MetricValue
from braintrace_eval.analysis.summary import baselines, exact_match_apart
from braintrace_eval.items.taxonomy import (
    DEMAND_MEANINGS,
    DIMENSION_NAMES,
    in_usual_order,
    plain_name,
)
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.filters import in_address
from braintrace_eval.report.formats import UNIT, percent
from braintrace_eval.report.paper import PAPER_CAVEAT, paper_results
from braintrace_eval.report.publication.tables import (
    HIGHER,
    LOWER,
    Publication,
    ResultsCell,
    ResultsRow,
    ResultsTable,
)

BREAKDOWNS = {"by-level": "level", "by-demand": "demand", "open-buckets": "bucket"}

_IN_PERCENT = "Percent right, with 95% intervals over patients."
_EXACT_MATCH_MEANING = (
    "Exact match is the paper's metric for closed items. It also measures the form of a reply, so "
    "runs are not tested on it."
)
_BASELINES = {"chance": "Chance", "majority": "Majority baseline"}


def _baseline_rows(of_run: Mapping[str, Sequence[GroupValue | None]]) -> list[ResultsRow]:
    """The rows of chance and majority. Runs on different instances get rows of their own."""
    rows = []
    for field, title in _BASELINES.items():
        holders = defaultdict(list)
        for name, figures in of_run.items():
            values = tuple(getattr(figure, field, None) for figure in figures)
            if any(value is not None for value in values):
                holders[values].append(name)
        rows += [
            ResultsRow(
                title, [ResultsCell(percent(v)) for v in values], names if len(holders) > 1 else ()
            )
            for values, names in holders.items()
        ]
    return rows


def _headline_cell(comparison: Comparison, name: str, figure: str) -> ResultsCell:
    cell = ResultsCell.of(comparison.runs[name].summary.headline.get(figure))
    mark = ""
    if comparison.baseline not in (None, name):
        for test in comparison.tests_of(name):
            is_sound = not comparison.obstacle(figure, test.first, test.second)
            if test.figure == figure and test.winner and is_sound:
                mark = HIGHER if test.winner == name else LOWER
    return cell._replace(is_best=comparison.best(figure) == name, mark=mark)


def _fields(prefix: str, figure: MetricValue | None) -> dict[str, object]:
    low, high = (figure and figure.ci95) or (None, None)
    return {
        prefix.removesuffix("_") or "value": figure and figure.value,
        f"{prefix}low": low,
        f"{prefix}high": high,
        f"{prefix}n": figure and figure.n,
        f"{prefix}pending": figure and figure.pending,
    }


def _has_exact_match_apart(comparison: Comparison) -> bool:
    runs = comparison.runs.values()
    return any(exact_match_apart(run.summary, name) for run in runs for name in EXACT_MATCH)


def _untested_table(
    comparison: Comparison, names: Iterable[str], figures: Sequence[str], key: str, title: str
) -> ResultsTable:
    rows = [
        ResultsRow(
            name,
            [ResultsCell.of(comparison.runs[name].summary.headline.get(each)) for each in figures],
            comparison.remarks(name),
        )
        for name in names
    ]
    notes = [_IN_PERCENT, _EXACT_MATCH_MEANING, comparison.setting, *comparison.caveats]
    return ResultsTable(key, title, notes, [AXES[each].title for each in figures], rows)


def _beside_the_paper(comparison: Comparison, names: Sequence[str]) -> ResultsTable:
    table = _untested_table(comparison, names, PAPERS_FIGURES, "paper", "Beside the paper's models")
    reported = [
        ResultsRow(row.model, [ResultsCell(percent(value)) for value in row.figures.values()])
        for row in paper_results()
    ]
    return table._replace(notes=[*table.notes, PAPER_CAVEAT], reported=reported)


def _headline_record(comparison: Comparison, name: str) -> dict[str, object]:
    run = comparison.runs[name]
    record: dict[str, object] = {"name": name, "source": "run"}
    for figure in PAPERS_FIGURES:
        record |= _fields(f"{figure}_", run.summary.headline.get(figure))
        if figure in HEADLINE:
            record[f"{figure}_best"] = comparison.best(figure) == name
            continue
        parsed, track = f"{figure}_parsed", baselines(run.summary, figure)
        is_best = comparison.best(parsed) == name
        # Runs are tested on the parsed choice, which speaks for exact match only if they agree.
        record[f"{figure}_best"] = None if _has_exact_match_apart(comparison) else is_best
        record |= _fields(f"{parsed}_", run.summary.headline.get(parsed))
        record[f"{parsed}_best"] = is_best
        record |= {f"{figure}_{field}": track and getattr(track, field) for field in _BASELINES}
    return record | {
        "unit": UNIT,
        "origin": run.info.origin,
        "protocol": run.info.protocol,
        "judge": comparison.shown(run.info).judge,
        "remarks": "; ".join(comparison.remarks(name)),
    }


def headline_results(comparison: Comparison) -> Publication:
    marks = "Bold marks a run that is significantly ahead of every other."
    if comparison.baseline:
        marks += f" {HIGHER} and {LOWER} mark a significant difference from the baseline."
    notes = [_IN_PERCENT, comparison.setting, marks, comparison.method, *comparison.caveats]
    tracks = {
        name: [baselines(run.summary, figure) for figure in HEADLINE]
        for name, run in comparison.runs.items()
    }
    table = ResultsTable(
        "results",
        "Results",
        notes,
        [axis.title for axis in HEADLINE.values()],
        [
            ResultsRow(
                name,
                [_headline_cell(comparison, name, figure) for figure in HEADLINE],
                comparison.remarks(name),
            )
            for name in comparison.runs
        ],
        _baseline_rows(tracks),
    )
    tables = [table]
    if _has_exact_match_apart(comparison):
        exact = list(EXACT_MATCH.values())
        tables.append(
            _untested_table(comparison, comparison.runs, exact, "exact-match", "Exact match")
        )
    as_the_papers = [name for name, run in comparison.runs.items() if run.info.has_papers_setting]
    if as_the_papers:
        tables.append(_beside_the_paper(comparison, as_the_papers))
    paper = paper_results() if as_the_papers else []
    reported = {
        "source": "reported by the paper",
        "unit": UNIT,
        "origin": "released",
        "protocol": "paper",
    }
    records = [_headline_record(comparison, name) for name in comparison.runs]
    records += [{"name": r.model, "remarks": r.group, **reported, **r.figures} for r in paper]
    return Publication("results", tables, records)


def groups_by_run(
    comparison: Comparison, figure: str, dimension: str
) -> tuple[list[str], dict[str, list[GroupValue | None]]]:
    """The groups that any run has, and each run's figure in each."""
    tables = {
        name: table
        for name, run in comparison.runs.items()
        if (table := run.summary.breakdowns.get(figure, {}).get(dimension))
    }
    groups = in_usual_order(dimension, (group for table in tables.values() for group in table))
    return groups, {name: list(map(table.get, groups)) for name, table in tables.items()}


def breakdown(comparison: Comparison, file: str) -> Publication:
    """A table for each figure, since the tracks are never merged."""
    dimension, tables, records = BREAKDOWNS[file], [], []
    notes = [_IN_PERCENT, "No difference here is tested.", comparison.setting, *comparison.caveats]
    if dimension == "demand":
        notes.insert(0, DEMAND_MEANINGS)
    for figure in (name for name, axis in AXES.items() if axis.config != "case"):
        groups, of_run = groups_by_run(comparison, figure, dimension)
        if not groups:
            continue
        title = f"{AXES[figure].title}, by {DIMENSION_NAMES[dimension].lower()}"
        columns = [plain_name(dimension, group) for group in groups]
        rows = [
            ResultsRow(name, list(map(ResultsCell.of, own)), comparison.remarks(name))
            for name, own in of_run.items()
        ]
        if figure in HEADLINE or _has_exact_match_apart(comparison):
            key = f"{file}-{in_address(figure)}{'' if figure in HEADLINE else '-exact-match'}"
            tables.append(ResultsTable(key, title, notes, columns, rows, _baseline_rows(of_run)))
        records += [
            {"figure": figure, "name": name, dimension: group, "title": column}
            | _fields("", each)
            | each.model_dump(include={"chance", "majority", "calibrated"})
            | {"unit": UNIT, "remarks": "; ".join(comparison.remarks(name))}
            for name, own in of_run.items()
            for group, column, each in zip(groups, columns, own, strict=True)
            if each
        ]
    return Publication(file, tables, records)
