"""The paper's figures, at the width of its text, so that they are printed as they are drawn."""

import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Plot
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType

from braintrace_eval.analysis.figures import HEADLINE
from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.items.taxonomy import GROUP_NAMES, in_usual_order, plain_name
from braintrace_eval.report.caveats import ORIGIN_CAVEATS
from braintrace_eval.report.comparison import Comparison
from braintrace_eval.report.formats import printable
from braintrace_eval.report.publication.results import groups_by_run

_WIDTH, _PANEL_HEIGHT = 5.5, 2.3  # inches
_DPI = 300
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,  # a run's name is text, even with a $ in it
}
# Okabe and Ito's, which colour-blind readers can tell apart. Markers do the same in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^Dv<>PXh"
_BASELINES: dict[str, tuple[str, LineStyleType]] = {
    "chance": ("Chance", "solid"),
    "majority": ("Majority baseline", "dotted"),
}
_GREY = "#555555"
_LEGEND_COLUMN, _FOOTNOTE_LINE = 44, 105  # characters


def _look(comparison: Comparison, name: str) -> dict[str, Any]:
    position = list(comparison.runs).index(name)
    colour, marker = _COLOURS[position % len(_COLOURS)], _MARKERS[position % len(_MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 3.5, "linewidth": 1}


def _offsets(count: int, spread: float) -> list[float]:
    """Offsets that set the runs side by side, so that equal values do not hide each other."""
    step = spread / max(count, 4)
    return [step * (position - (count - 1) / 2) for position in range(count)]


def _draw_runs(
    axes: Axes,
    comparison: Comparison,
    of_run: Mapping[str, Sequence[MetricValue | None]],
    *,
    joined: bool,
) -> None:
    """Draws each run's points and intervals. A pending figure is a pale bar over its bounds."""
    offsets = _offsets(len(of_run), 0.5 if joined else 0.75)
    for offset, (name, figures) in zip(offsets, of_run.items(), strict=True):
        look, places = _look(comparison, name), np.arange(len(figures)) + offset
        values = 100 * np.array([figure and figure.value for figure in figures], float)
        axes.plot(places, values, linestyle="-" if joined else "", clip_on=False, **look)
        for place, figure in zip(places, figures, strict=True):
            if figure and (ends := figure.ci95 or figure.bounds):
                width, alpha = (0.7, 0.7) if figure.ci95 else (4, 0.25)
                low, high = 100 * np.array(ends)
                axes.vlines(place, low, high, look["color"], linewidth=width, alpha=alpha)


def _what_lines_mean(*drawn: Mapping[str, Sequence[MetricValue | None]]) -> str:
    figures = (figure for of_run in drawn for own in of_run.values() for figure in own)
    note = "Upright lines are 95% intervals."
    if any(figure and figure.pending for figure in figures):
        note += " A pending figure has no point; a pale bar spans its bounds."
    return note


def _finished(
    plot: Plot, comparison: Comparison, names: Sequence[str], note: str, *keys: Artist
) -> Plot:
    """The plot with its legend and caveats beneath, made taller to hold them."""
    labels = []
    for name in names:
        remarks = ", ".join(comparison.remarks(name))
        label = printable(f"{name} ({remarks})" if remarks else name)
        labels.append(textwrap.fill(label, _LEGEND_COLUMN))
    handles = [*(Line2D([], [], **_look(comparison, name)) for name in names), *keys]
    labels += [str(key.get_label()) for key in keys]
    note = textwrap.fill(f"{note} {ORIGIN_CAVEATS.get(comparison.origin, '')}", _FOOTNOTE_LINE)
    columns = 3 if max(map(len, labels)) < _LEGEND_COLUMN * 0.6 else 2
    legend = plot.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False, title=note
    )
    legend.get_title().set(fontsize=7, color="#444444", multialignment="center")
    plot.set_figheight(_PANEL_HEIGHT + legend.get_window_extent().height / plot.dpi)
    return plot


def _new_plot(panels: int) -> tuple[Plot, Sequence[Axes]]:
    plot = Plot(figsize=(_WIDTH, _PANEL_HEIGHT), layout="constrained")
    return plot, list(plot.subplots(1, panels, sharey=True, squeeze=False)[0])


def _levels(comparison: Comparison) -> Plot | None:
    closed = (name for name, axis in HEADLINE.items() if not axis.judged)
    panels = {f: found for f in closed if (found := groups_by_run(comparison, f, "level"))[0]}
    if not panels:
        return None
    plot, all_axes = _new_plot(len(panels))
    for axes, (figure, (levels, of_run)) in zip(all_axes, panels.items(), strict=True):
        _draw_runs(axes, comparison, of_run, joined=False)
        for field, (_, style) in _BASELINES.items():
            marks = {
                (place, 100 * getattr(each, field))
                for figures in of_run.values()
                for place, each in enumerate(figures)
                if each
            }
            places, heights = np.array(sorted(marks)).T
            axes.hlines(heights, places - 0.45, places + 0.45, _GREY, style, linewidth=1, zorder=1)
        names = (
            textwrap.fill(GROUP_NAMES["level"].get(level, ""), 8, break_long_words=False)
            for level in levels
        )
        labels = [f"{level}\n{name}" for level, name in zip(levels, names, strict=True)]
        axes.set_xticks(range(len(levels)), labels)
        axes.set_title(HEADLINE[figure].title)
    all_axes[0].set(ylabel="Right (%)", ylim=(0, None))
    keys = [Line2D([], [], color=_GREY, linestyle=s, label=t) for t, s in _BASELINES.values()]
    note = _what_lines_mean(*(of_run for _, of_run in panels.values()))
    drawn = [name for name in comparison.runs if any(name in own for _, own in panels.values())]
    return _finished(plot, comparison, drawn, note, *keys)


def _attrition(comparison: Comparison) -> Plot | None:
    chains = {
        n: run.summary.chains for n, run in comparison.runs.items() if run.summary.chains.steps
    }
    if not chains:
        return None
    steps = in_usual_order("step", (step for own in chains.values() for step in own.steps))
    numbers = [str(number) for number in range(1, len(steps) + 1)]
    plot, (each_step, so_far) = _new_plot(2)
    rates = {name: list(map(own.steps.get, steps)) for name, own in chains.items()}
    survival = {name: list(map(own.survival.get, numbers)) for name, own in chains.items()}
    _draw_runs(each_step, comparison, rates, joined=True)
    _draw_runs(so_far, comparison, survival, joined=True)
    each_step.set(title="Each step alone", ylabel="Cases that pass (%)", ylim=(0, None))
    so_far.set(title="Every step so far")
    for axes in (each_step, so_far):
        axes.set_xticks(range(len(steps)), numbers)
        axes.set_xlabel("Step")
    named = (f"{n} {plain_name('step', step).lower()}" for n, step in enumerate(steps, 1))
    note = f"Steps: {', '.join(named)}. {_what_lines_mean(rates, survival)}"
    return _finished(plot, comparison, list(chains), note)


def _ranks(comparison: Comparison) -> Plot | None:
    ranks = comparison.ranks
    if len(ranks) < 2:
        return None
    names = [name for name in comparison.runs if any(name in own for own in ranks.values())]
    plot, (axes,) = _new_plot(1)
    for offset, name in zip(_offsets(len(names), 0.2), names, strict=True):
        own = np.array([ranked.get(name) for ranked in ranks.values()], float)
        axes.plot(np.arange(len(ranks)) + offset, own, **_look(comparison, name))
    axes.set_xticks(range(len(ranks)), [HEADLINE[f].title.replace(", ", ",\n") for f in ranks])
    axes.set(ylabel="Rank", yticks=range(1, len(names) + 1), ylim=(len(names) + 0.4, 0.6))
    note = "By score alone: a step in rank need not be a significant difference."
    if len(ranks) < len(HEADLINE):
        note += " A figure that is absent, pending or not comparable is left out."
    return _finished(plot, comparison, names, note)


PLOTS = {"levels": _levels, "attrition": _attrition, "ranks-across-axes": _ranks}


def write_plots(folder: Path, comparison: Comparison) -> list[str]:
    """Writes each plot for which the runs have data, and returns their names."""
    written = []
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, draw in PLOTS.items():
            if plot := draw(comparison):
                plot.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
                plot.savefig(folder / f"{name}.png", dpi=_DPI)
                written.append(name)
    return written
