"""This module builds the main results table, and those of exact match and balanced accuracy."""

from collections.abc import Iterable, Sequence

from braintrace_eval.analysis.figures import AXES, EXACT_MATCH, HEADLINE, PAPERS_FIGURES
from braintrace_eval.analysis.summary import baselines, exact_match_apart
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import UNIT, percent
from braintrace_eval.report.paper import PAPER_CAVEAT, paper_results
from braintrace_eval.report.publication.tables import (
    BASELINES,
    HIGHER,
    IN_PERCENT,
    LOWER,
    Publication,
    ResultsCell,
    ResultsRow,
    ResultsTable,
    ScoreGrid,
    as_table,
    fields_of,
    row_of,
    rows_beneath,
)

_BALANCED_MEANING = (
    "Balanced accuracy is each question type's mean recall over its correct answers, in percent. "
    "Always giving the most common answer gains nothing on it."
)
_EXACT_MATCH_MEANING = (
    "Exact match is the paper's metric for multiple-choice items. It also depends on the form of "
    "a reply, so it is not used to test differences between runs."
)


def _headline_cell(comparison: Comparison, name: str, figure: str) -> ResultsCell:
    cell = ResultsCell.of(comparison.runs[name].summary.headline.get(figure))
    mark = ""
    if comparison.baseline not in (None, name):
        for test in comparison.tests_of(name):
            is_asked = (test.figure, test.second) == (figure, comparison.baseline)
            if is_asked and test.winner and not comparison.why_not_comparable(figure, *test.lead):
                mark = HIGHER if test.winner == name else LOWER
    return cell._replace(is_best=comparison.best(figure) == name, mark=mark)


def has_exact_match_apart(comparison: Comparison) -> bool:
    """Return whether exact match and the parsed choice give any compared run different scores."""
    runs = comparison.runs.values()
    return any(exact_match_apart(run.summary, name) for run in runs for name in EXACT_MATCH)


def _untested_table(
    comparison: Comparison, names: Iterable[str], figures: Sequence[str], key: str, title: str
) -> ResultsTable:
    of_run = {n: list(map(comparison.runs[n].summary.headline.get, figures)) for n in names}
    columns = [AXES[each].title for each in figures]
    return as_table(
        comparison, ScoreGrid(key, title, [IN_PERCENT, _EXACT_MATCH_MEANING], columns, of_run)
    )


def _balanced_table(comparison: Comparison) -> ResultsTable:
    closed = [figure for figure in EXACT_MATCH if comparison.observed[figure]]
    kinds = {"value": "accuracy", "majority": "majority baseline", "balanced": "balanced accuracy"}
    rows = []
    for name, run in comparison.runs.items():
        tracks = [baselines(run.summary, figure) for figure in closed]
        if any(track and track.balanced is not None for track in tracks):
            values = [getattr(track, field, None) for track in tracks for field in kinds]
            rows.append(row_of(comparison, name, [ResultsCell(percent(v)) for v in values]))
    columns = [f"{AXES[figure].title}: {kind}" for figure in closed for kind in kinds.values()]
    notes = [_BALANCED_MEANING, *comparison.notes_on([row.name for row in rows])]
    return ResultsTable("balanced", "Balanced accuracy", notes, columns, rows)


def _beside_the_paper(comparison: Comparison, names: Sequence[str]) -> ResultsTable:
    table = _untested_table(
        comparison, names, PAPERS_FIGURES, "paper", "Comparison with the paper's models"
    )
    reported = [
        ResultsRow(row.model, [ResultsCell(percent(value)) for value in row.figures.values()])
        for row in paper_results()
    ]
    return table._replace(notes=[*table.notes, PAPER_CAVEAT], reported=reported)


def _headline_record(comparison: Comparison, name: str) -> dict[str, object]:
    run = comparison.runs[name]
    record: dict[str, object] = {"name": name, "source": "run"}
    for figure in PAPERS_FIGURES:
        record |= fields_of(run.summary.headline.get(figure), f"{figure}_")
        if figure in HEADLINE:
            record[f"{figure}_best"] = comparison.best(figure) == name
            continue
        parsed, track = f"{figure}_parsed", baselines(run.summary, figure)
        is_best = comparison.best(parsed) == name
        # Runs are tested on the parsed choice, which applies to exact match only if they agree.
        record[f"{figure}_best"] = None if has_exact_match_apart(comparison) else is_best
        record |= fields_of(run.summary.headline.get(parsed), f"{parsed}_")
        record[f"{parsed}_best"] = is_best
        record |= {f"{figure}_{field}": track and getattr(track, field) for field in BASELINES}
        parsed_track = baselines(run.summary, parsed)
        record[f"{parsed}_balanced"] = parsed_track and parsed_track.balanced
    return record | {
        **comparison.labels[name]._asdict(),
        "repeats": len(run.repeats) or 1,
        "unit": UNIT,
        "origin": run.info.origin,
        "protocol": run.info.protocol,
        "judge": comparison.shown(run.info).judge,
        "remarks": "; ".join(comparison.remarks[name]),
    }


def headline_grid(comparison: Comparison) -> ScoreGrid:
    """Return a grid of every compared run's headline scores, with the multiple-choice baselines."""
    figures = comparison.figures
    of_run = {
        name: [baselines(run.summary, each) or run.summary.headline.get(each) for each in figures]
        for name, run in comparison.runs.items()
    }
    return ScoreGrid("results", "Results", [IN_PERCENT], [AXES[f].title for f in figures], of_run)


def main_table(comparison: Comparison) -> ResultsTable:
    grid, figures = headline_grid(comparison), comparison.figures
    notes = [IN_PERCENT]
    if any(run.repeats for run in comparison.runs.values()):
        notes.append(
            "A run with repeats shows their mean. Its interval also covers the "
            "variation between repeats."
        )
    if any(map(comparison.best, figures)):
        notes.append("Bold marks a model that is significantly ahead of every other.")
    if comparison.baseline:
        notes.append(f"{HIGHER} and {LOWER} mark a significant difference from the baseline.")
    if comparison.baseline or any(map(comparison.best, figures)):
        notes += comparison.unranked_notes()
    if comparison.readers:
        notes.append(
            "A human reader's row covers only the instances that the reader answered (see n)."
        )
    notes += [comparison.method] if comparison.tests else []
    notes += comparison.notes_on(comparison.runs)
    rows = [
        row_of(comparison, name, [_headline_cell(comparison, name, each) for each in figures])
        for name in comparison.runs
    ]
    return ResultsTable(grid.key, grid.title, notes, grid.columns, rows, rows_beneath(grid.of_run))


def headline_results(comparison: Comparison) -> Publication:
    tables = [main_table(comparison)]
    if has_exact_match_apart(comparison):
        exact = list(EXACT_MATCH.values())
        tables.append(
            _untested_table(comparison, comparison.runs, exact, "exact-match", "Exact match")
        )
    if (balanced := _balanced_table(comparison)).runs:
        tables.append(balanced)
    as_the_papers = [name for name, run in comparison.runs.items() if run.info.matches_paper_setup]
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
