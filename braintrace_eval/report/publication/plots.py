"""This module draws the plots for a paper. Caveats go in the caption, and not in the picture."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure as Plot
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from braintrace_eval.analysis.figures import EXACT_MATCH, HEADLINE
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.publication import charts
from braintrace_eval.report.publication.breakdowns import SUBGROUPS, attrition_tables, table_by
from braintrace_eval.report.publication.pairs import RANKS
from braintrace_eval.report.publication.tables import IN_PERCENT, ResultsTable, caption_notes

_OF_SUBGROUPS = {dimension: f"by-{dimension.replace('_', '-')}" for dimension in SUBGROUPS}
PLOTS = (
    "scores", "checkpoints", "levels", "difficulty", "attrition", "ranks-across-axes", "controls",
    *_OF_SUBGROUPS.values(),
)  # fmt: skip

_DPI = 300
_ACCURACY = "Accuracy (%)"
_BANDS = "Bands are 95% intervals over patients."


class CaptionedPlot(NamedTuple):
    name: str
    plot: Plot
    caption: str


def _caption(comparison: Comparison, names: Iterable[str], *notes: str) -> str:
    return " ".join([*notes, *caption_notes(comparison, names)])


def _dots(
    comparison: Comparison,
    name: str,
    title: str,
    tables: Sequence[ResultsTable],
    unit: str = _ACCURACY,
) -> Iterator[CaptionedPlot]:
    if not (tables := [table for table in tables if table.runs]):
        return
    rows = [row for table in tables for row in table.runs]
    notes = [f"{title}.", *dict.fromkeys(note for table in tables for note in table.notes)]
    if any(cell.score and cell.score.bounds for row in rows for cell in row.cells):
        notes.append("A pending score has no point. A pale bar shows its possible range.")
    notes += caption_notes(comparison, dict.fromkeys(row.name for row in rows))
    plot = charts.dots(tables, unit, about_zero=unit != _ACCURACY)
    yield CaptionedPlot(name, plot, " ".join(dict.fromkeys(notes)))


def _attrition(comparison: Comparison) -> Iterator[CaptionedPlot]:
    alone, so_far = tables = attrition_tables(comparison)
    if not (names := [row.name for row in alone.runs]):
        return
    steps = range(1, len(alone.columns) + 1)
    plot, panels = charts.panels(names, 4, 1.4 if len(names) <= 4 else 0.95, share_y=True)
    for axes, *rows in zip(panels, alone.runs, so_far.runs, strict=True):
        for position, row in enumerate(rows):
            charts.curve(axes, steps, [cell.score for cell in row.cells], position)
        axes.set(xticks=steps, xlim=(0.7, steps[-1] + 0.3))
    axes.set_ylim(0, min(100, axes.get_ylim()[1]))
    plot.supylabel("Cases that pass (%)")
    for axes in plot.axes[-4:]:
        axes.set_xlabel("Case step")
    keys = [
        Line2D([], [], label=each.title, **charts.curve_style(n)) for n, each in enumerate(tables)
    ]
    named = "; ".join(column.lower() for column in so_far.columns)
    caption = _caption(comparison, names, f"Cases, step by step: {named}.", _BANDS)
    yield CaptionedPlot("attrition", charts.with_legend(plot, keys), caption)


def _ranks(comparison: Comparison) -> Iterator[CaptionedPlot]:
    if len(places := comparison.places) < 2:
        return

    def shaded(name: str, figure: str) -> charts.Shaded | None:
        place, last = places[figure].get(name), len(places[figure])
        return place and charts.Shaded(str(place), 0.85 * (last - place.rank) / (last - 1))

    names = [name for name in comparison.runs if any(name in own for own in places.values())]
    rows = {name: [shaded(name, figure) for figure in places] for name in names}
    plot = charts.shaded_table([HEADLINE[figure].title for figure in places], rows)
    caption = _caption(comparison, names, "Each run's rank on each score; darker is better.", RANKS)
    yield CaptionedPlot("ranks-across-axes", plot, caption)


def _checkpoints(comparison: Comparison) -> Iterator[CaptionedPlot]:
    names = [name for own in comparison.series.values() for name in own]
    figures = [f for f, observed in comparison.observed.items() if observed.keys() & names]
    if not figures:
        return
    headline = {name: run.summary.headline for name, run in comparison.runs.items()}
    baseline = comparison.baseline if comparison.baseline not in names else None
    level: dict[str, Any] = {"color": charts.GREY, "linestyle": "dotted", "linewidth": 1}
    plot, panels = charts.panels([HEADLINE[f].title for f in figures], 3, 1.5, share_y=False)
    for figure, axes in zip(figures, panels, strict=True):
        for position, own in enumerate(comparison.series.values()):
            steps = [comparison.labels[name].step or 0 for name in own]
            charts.curve(axes, steps, [headline[name].get(figure) for name in own], position)
        if baseline and (base := headline[baseline].get(figure)) and base.value is not None:
            axes.axhline(100 * base.value, **level)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        if axes.get_xlim()[1] > 1000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    plot.supylabel(_ACCURACY)
    for axes in plot.axes[-3:]:
        axes.set_xlabel("Training step")
    keys = [
        Line2D([], [], label=f" {charts.wrapped(series)}", **charts.curve_style(position))
        for position, series in enumerate(comparison.series)
    ]
    keys += [Line2D([], [], label=f" {charts.wrapped(baseline)}", **level)] if baseline else []
    shown = [baseline, *names] if baseline else names
    caption = _caption(
        comparison,
        shown,
        "Each checkpoint series over its training steps. The panels have different scales.",
        _BANDS,
    )
    yield CaptionedPlot("checkpoints", charts.with_legend(plot, keys), caption)


def _plots(
    comparison: Comparison, files: Mapping[str, Sequence[ResultsTable]]
) -> Iterator[CaptionedPlot]:
    # The figure is not named results, because LaTeX would take the compiled results.tex for it.
    main = files["results"][0]._replace(notes=[IN_PERCENT])
    yield from _dots(comparison, "scores", "Results", [main])
    yield from _checkpoints(comparison)
    levels = [table_by(comparison, name, "level") for name in EXACT_MATCH]
    yield from _dots(comparison, "levels", "Multiple-choice items by level", levels)
    difficulty = files.get("difficulty", ())
    yield from _dots(comparison, "difficulty", "Difficulty by level", difficulty, "Calibrated (%)")
    yield from _attrition(comparison)
    yield from _ranks(comparison)
    controls = [files[name][0] for name in ("ablations", "twins") if name in files]
    title = "The effects of ablations and twins"
    yield from _dots(comparison, "controls", title, controls, "Effect (a drop is positive)")
    for dimension, file in _OF_SUBGROUPS.items():
        tables = (table_by(comparison, name, dimension) for name in HEADLINE)
        if table := next((each for each in tables if each.runs), None):
            yield from _dots(comparison, file, table.title, [table])


def write_plots(
    folder: Path, comparison: Comparison, files: Mapping[str, Sequence[ResultsTable]]
) -> dict[str, str]:
    """Write a comparison's plots to a folder as PNG and PDF, and return the captions by plot name.

    `files` has the comparison's tables, by file name. A plot without data is skipped.
    """
    captions = {}
    folder.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context(charts.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, plot, caption in _plots(comparison, files):
            plot.savefig(folder / f"{name}.png", dpi=_DPI)
            plot.set_layout_engine("none")  # laying it out takes most of the time
            plot.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
            captions[name] = caption
    return captions
