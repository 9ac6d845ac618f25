"""This module builds the main results table, and those of exact match and balanced accuracy."""

from collections.abc import Iterable, Sequence

from braintrace_eval.analysis.figures import AXES, EXACT_MATCH, HEADLINE, PAPERS_FIGURES
from braintrace_eval.analysis.summary import baselines, exact_match_apart
from braintrace_eval.core.errors import that_apply
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import UNIT, percent
from braintrace_eval.report.paper import PAPER_CAVEAT, paper_results
from braintrace_eval.report.publication.tables import (
    BASELINES,
    HIGHER,
    IN_PERCENT,
    LOWER,
    ResultsCell,
    ResultsRow,
    ResultsTable,
    fields_of,
    rows_beneath,
    table_of_runs,
    table_of_scores,
)

_TRACKS = {
    "3D": "Questions in 3D show stacks of slices, and broad questions show selected slices.",
    "case": "A case has six steps, and succeeds only if every step passes.",
}
_BALANCED_MEANING = (
    "Balanced accuracy is each question type's mean recall over its correct answers, in percent. "
    "Always giving the most common answer gains nothing on it."
)
_EXACT_MATCH_MEANING = (
    "Exact match is the paper's metric for multiple-choice items. It also depends on the form of "
    "a reply, so it is not used to test differences between runs."
)


def _headline_cell(comparison: Comparison, name: str, figure: str) -> ResultsCell:
    summary = comparison.runs[name].summary
    cell = ResultsCell.of(summary.headline.get(figure))
    mark = ""
    if comparison.baseline not in (None, name):
        for test in comparison.tests_of(name):
            is_asked = (test.figure, test.second) == (figure, comparison.baseline)
            if is_asked and test.winner and not comparison.why_not_comparable(figure, *test.lead):
                mark = HIGHER if test.winner == name else LOWER
    score = baselines(summary, figure) or cell.score
    return cell._replace(is_best=comparison.best(figure) == name, mark=mark, score=score)


def has_exact_match_apart(comparison: Comparison) -> bool:
    """Return whether exact match and the parsed choice give any compared run different scores."""
    runs = comparison.runs.values()
    return any(exact_match_apart(run.summary, name) for run in runs for name in EXACT_MATCH)


def _untested_table(
    comparison: Comparison, names: Iterable[str], figures: Sequence[str], file: str, title: str
) -> ResultsTable:
    of_run = {n: list(map(comparison.runs[n].summary.headline.get, figures)) for n in names}
    columns = [AXES[each].title for each in figures]
    notes = [IN_PERCENT, _EXACT_MATCH_MEANING]
    return table_of_scores(comparison, file, title, notes, columns, of_run)._replace(records=())


def _balanced_table(comparison: Comparison) -> ResultsTable:
    closed = [figure for figure in EXACT_MATCH if comparison.observed[figure]]
    kinds = {"value": "accuracy", "majority": "majority baseline", "balanced": "balanced accuracy"}
    rows = {}
    for name, run in comparison.runs.items():
        tracks = [baselines(run.summary, figure) for figure in closed]
        if any(track and track.balanced is not None for track in tracks):
            values = [getattr(track, field, None) for track in tracks for field in kinds]
            rows[name] = [ResultsCell(percent(value)) for value in values]
    columns = [f"{AXES[figure].title}: {kind}" for figure in closed for kind in kinds.values()]
    title = "Balanced accuracy"
    return table_of_runs(comparison, "results", title, [_BALANCED_MEANING], columns, rows)


def _beside_the_paper(comparison: Comparison, names: Sequence[str]) -> ResultsTable:
    table = _untested_table(
        comparison, names, PAPERS_FIGURES, "against-paper", "Comparison with the paper's models"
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


def main_table(comparison: Comparison) -> ResultsTable:
    """Return the table of every compared run's headline scores, with their significant leads."""
    figures, runs = comparison.figures, comparison.runs
    has_best = any(map(comparison.best, figures))
    caption = [
        IN_PERCENT,
        *dict.fromkeys(_TRACKS.get(HEADLINE[figure].config) for figure in figures),
        has_best and "Bold marks a model that is significantly ahead of every other.",
        comparison.baseline
        and f"A score is significantly above ({HIGHER}) or below ({LOWER}) that of "
        f"{comparison.baseline}.",
    ]
    notes = [
        " ".join(that_apply(caption)),
        any(run.repeats for run in runs.values())
        and "A run with repeats shows their mean. Its interval also covers the variation between "
        "repeats.",
        *(comparison.unranked_notes() if comparison.baseline or has_best else ()),
        comparison.readers
        and "A human reader's row covers only the instances that the reader answered (see n).",
        comparison.tests and comparison.method,
    ]
    cells = {name: [_headline_cell(comparison, name, each) for each in figures] for name in runs}
    columns = [AXES[figure].title for figure in figures]
    table = table_of_runs(comparison, "results", "Results", that_apply(notes), columns, cells)
    scores = {name: [cell.score for cell in own] for name, own in cells.items()}
    return table._replace(baselines=rows_beneath(scores))


def headline_results(comparison: Comparison) -> list[ResultsTable]:
    """Return the main table, with the records of results.csv, and then the tables of that file."""
    records = [_headline_record(comparison, name) for name in comparison.runs]
    others = [_balanced_table(comparison)]
    if has_exact_match_apart(comparison):
        exact = list(EXACT_MATCH.values())
        others[:0] = [_untested_table(comparison, comparison.runs, exact, "results", "Exact match")]
    if as_the_papers := [n for n, run in comparison.runs.items() if run.info.matches_paper_setup]:
        others.append(_beside_the_paper(comparison, as_the_papers))
        about = {"unit": UNIT, "origin": "released", "protocol": "paper"}
        about["source"] = "reported by the paper"
        records += [
            {"name": row.model, "remarks": row.group, **about, **row.figures}
            for row in paper_results()
        ]
    return [main_table(comparison)._replace(records=records), *others]
