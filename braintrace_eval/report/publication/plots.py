"""This module draws the plots for a paper. Caveats go in the caption, and not in the picture."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure as Plot
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from braintrace_eval.analysis.figures import EXACT_MATCH, HEADLINE
from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.evidence.ablations import NON_TWIN_ABLATIONS
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.publication import charts
from braintrace_eval.report.publication.breakdowns import (
    SUBGROUPS,
    attrition_grids,
    difficulty_grids,
    grid_by,
)
from braintrace_eval.report.publication.controls import AblationRow
from braintrace_eval.report.publication.pairs import notes_on_ranks, ranked_runs
from braintrace_eval.report.publication.results import headline_grid
from braintrace_eval.report.publication.tables import ScoreGrid

_OF_SUBGROUPS = {dimension: f"by-{dimension.replace('_', '-')}" for dimension in SUBGROUPS}
PLOTS = (
    "results", "checkpoints", "levels", "difficulty", "attrition", "ranks-across-axes", "controls",
    *_OF_SUBGROUPS.values(),
)  # fmt: skip

_DPI = 300
_ACCURACY = "Accuracy (%)"
_BANDS = "Bands are 95% intervals over patients."


class CaptionedPlot(NamedTuple):
    name: str
    plot: Plot
    caption: str


def _caption(comparison: Comparison, names: Collection[str], *notes: str) -> str:
    remarks = comparison.remarks_on(*names)
    return " ".join([*notes, *([f"{remarks}."] if remarks else []), *comparison.notes_on(names)])


def _dots(
    comparison: Comparison, name: str, title: str, grids: Sequence[ScoreGrid], unit: str = _ACCURACY
) -> Iterator[CaptionedPlot]:
    if not (grids := [grid for grid in grids if grid.of_run]):
        return
    notes = [f"{title}.", *dict.fromkeys(note for grid in grids for note in grid.notes)]
    figures = (each for grid in grids for own in grid.of_run.values() for each in own)
    if any(each and each.bounds for each in figures):
        notes.append("A pending score has no point. A pale bar shows its possible range.")
    names = dict.fromkeys(run for grid in grids for run in grid.of_run)
    plot = charts.dots(grids, unit, about_zero=unit != _ACCURACY)
    yield CaptionedPlot(name, plot, _caption(comparison, names, *notes))


def _attrition(comparison: Comparison) -> Iterator[CaptionedPlot]:
    alone, so_far = grids = attrition_grids(comparison)
    if not alone.of_run:
        return
    steps = range(1, len(alone.columns) + 1)
    is_one_row = len(alone.of_run) <= 4
    plot, panels = charts.panels(list(alone.of_run), 4, 1.4 if is_one_row else 0.95, share_y=True)
    for name, axes in zip(alone.of_run, panels, strict=True):
        for position, grid in enumerate(grids):
            charts.curve(axes, steps, grid.of_run[name], position)
        axes.set(xticks=steps, xlim=(0.7, steps[-1] + 0.3))
    axes.set_ylim(0, min(100, axes.get_ylim()[1]))
    plot.supylabel("Cases that pass (%)")
    for axes in plot.axes[-4:]:
        axes.set_xlabel("Case step")
    keys = [
        Line2D([], [], label=grid.title, **charts.curve_style(n)) for n, grid in enumerate(grids)
    ]
    named = "; ".join(column.lower() for column in so_far.columns)
    caption = _caption(comparison, alone.of_run, f"Cases, step by step: {named}.", _BANDS)
    yield CaptionedPlot("attrition", charts.with_legend(plot, keys), caption)


def _ranks(comparison: Comparison) -> Iterator[CaptionedPlot]:
    if len(places := comparison.places) < 2:
        return

    def shaded(name: str, figure: str) -> charts.Shaded | None:
        place, last = places[figure].get(name), len(places[figure])
        return place and charts.Shaded(str(place), 0.85 * (last - place.rank) / (last - 1))

    rows = {name: [shaded(name, figure) for figure in places] for name in ranked_runs(comparison)}
    plot = charts.shaded_table([HEADLINE[figure].title for figure in places], rows)
    remarks = comparison.remarks_on(*rows)
    notes = ["Each run's rank on each score; darker is better.", *notes_on_ranks(comparison)]
    if remarks:
        notes.append(f"{remarks}.")
    yield CaptionedPlot("ranks-across-axes", plot, " ".join(notes))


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
        axes.xaxis.set_major_locator(MaxNLocator(4))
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


def _drops_grid(drops: Sequence[AblationRow]) -> ScoreGrid:
    """Return a grid of ablation drops, using the largest sample for each run and ablation.

    Matched samples are excluded, because they inflate the drop.
    """
    fair = sorted((d for d in drops if "matched" not in d.sample), key=lambda drop: drop.test.n)
    largest = {
        (d.name, d.ablation): MetricValue(value=d.test.difference, ci95=d.test.ci95, n=d.test.n)
        for d in fair
    }
    ablations = [name for name in NON_TWIN_ABLATIONS if any(drop.ablation == name for drop in fair)]
    of_run = {d.name: [largest.get((d.name, a)) for a in ablations] for d in drops if d in fair}
    notes = ["An ablation's effect is the paired drop in accuracy, with its 95% interval."]
    return ScoreGrid(
        "ablations", "Ablations", notes, [NON_TWIN_ABLATIONS[a].title for a in ablations], of_run
    )


def _plots(
    comparison: Comparison, drops: Sequence[AblationRow], twins: ScoreGrid
) -> Iterator[CaptionedPlot]:
    levels = [grid_by(comparison, name, "level") for name in EXACT_MATCH]
    difficulty = list(difficulty_grids(comparison))
    yield from _dots(comparison, "results", "Results", [headline_grid(comparison)])
    yield from _checkpoints(comparison)
    yield from _dots(comparison, "levels", "Multiple-choice items by level", levels)
    yield from _dots(comparison, "difficulty", "Difficulty by level", difficulty, "Calibrated (%)")
    yield from _attrition(comparison)
    yield from _ranks(comparison)
    controls = [_drops_grid(drops), twins]
    yield from _dots(
        comparison,
        "controls",
        "The effects of ablations and twins",
        controls,
        "Effect (a drop is positive)",
    )
    for dimension, file in _OF_SUBGROUPS.items():
        grids = (grid_by(comparison, name, dimension) for name in HEADLINE)
        if grid := next((each for each in grids if each.of_run), None):
            yield from _dots(comparison, file, grid.title, [grid])


def write_plots(
    folder: Path, comparison: Comparison, drops: Sequence[AblationRow], twins: ScoreGrid
) -> dict[str, str]:
    """Write a comparison's plots to a folder as PNG and PDF, and return the captions by plot name.

    A plot for which the runs have no data is skipped.
    """
    captions = {}
    folder.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context(charts.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, plot, caption in _plots(comparison, drops, twins):
            plot.savefig(folder / f"{name}.png", dpi=_DPI)
            plot.set_layout_engine("none")  # laying it out takes most of the time
            plot.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
            captions[name] = caption
    return captions
