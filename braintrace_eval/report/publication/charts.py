"""This module draws charts that stay readable with twenty runs, and in greyscale.

A run is identified by its position. Its colour only repeats its group.
"""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Plot
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import LineStyleType
from numpy.typing import NDArray

from braintrace_eval.analysis.results import MetricValue
from braintrace_eval.report.formats import printable
from braintrace_eval.report.publication.tables import BASELINES, ResultsRow, ResultsTable

WIDTH = 5.5  # inches: a paper's text width, so that charts are printed without scaling
STYLE: dict[Any, Any] = {
    "font.size": 7,
    "axes.titlesize": 6.5,
    "ytick.labelsize": 6.5,
    "figure.titlesize": 8,
    "figure.labelsize": 7,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,  # a run's name is text, even with a $ in it
}
GREY = "#555555"

# Okabe and Ito's palette suits colour-blind readers. Markers and dashes work in greyscale.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^Dv<>PXh"
_DASHES: tuple[LineStyleType, ...] = ("solid", "dashed", "dashdot")
_BASELINE_DASHES: dict[str, LineStyleType] = {"chance": "solid", "majority": "dotted"}
_ROW, _HEAD = 0.1, 0.55  # inches
_NAME_LINE = 36  # characters


def curve_style(position: int) -> dict[str, Any]:
    """Return the colour, marker and line style for a plot's nth curve, as Matplotlib keywords."""
    return {
        "color": _COLOURS[position % len(_COLOURS)],
        "marker": _MARKERS[position % len(_MARKERS)],
        "linestyle": _DASHES[position % len(_DASHES)],
        "markersize": 3,
        "linewidth": 1,
    }


def wrapped(text: str, width: int = _NAME_LINE) -> str:
    return textwrap.fill(printable(text), width)


def _heading(text: str, columns: int) -> str:
    width = max(11, 60 // columns)
    return textwrap.fill(printable(text), width, break_long_words=len(text) > 3 * width)


def _edges_of_rows(names: Sequence[str]) -> NDArray[np.float64]:
    """Return the positions of the edges of a chart's rows, given the rows' names.

    Positions are in lines of text, and a long name takes several lines.
    """
    return np.cumsum([0, *(wrapped(name).count("\n") + 1.0 for name in names)])


def _middles(edges: NDArray[np.float64]) -> NDArray[np.float64]:
    return (edges[:-1] + edges[1:]) / 2


def _height_of_rows(names: Sequence[str]) -> float:
    return _HEAD + _ROW * max(float(_edges_of_rows(names)[-1]) + 1, 4)


def with_legend(plot: Plot, keys: Sequence[Artist]) -> Plot:
    """Add a legend of these keys below a plot, make the plot taller to fit it, and return the plot.

    With no keys, the plot is unchanged.
    """
    if keys:
        legend = plot.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), 3))
        plot.set_figheight(plot.get_figheight() + legend.get_window_extent().height / plot.dpi)
    return plot


def _lines(table: ResultsTable) -> list[tuple[ResultsRow, str]]:
    """Return a table's rows in order, each with its group's colour. A heading has no cells."""
    return [
        (row, _COLOURS[number % len(_COLOURS)])
        for number, (heading, rows) in enumerate(table.groups)
        for row in ([ResultsRow(heading, ()), *rows] if heading else rows)
    ]


def _stacked(tables: Sequence[ResultsTable]) -> tuple[Plot, list[Any]]:
    """Create a plot with one subfigure for each table, stacked vertically, and return both."""
    heights = [_height_of_rows([row.name for row, _ in _lines(table)]) for table in tables]
    heights = [height + 0.2 * (len(tables) > 1) for height in heights]  # for a title
    plot = Plot(figsize=(WIDTH, sum(heights)), layout="constrained")
    parts = list(plot.subfigures(len(tables), 1, height_ratios=heights, squeeze=False)[:, 0])
    for part, table in zip(parts, tables, strict=True):
        if len(tables) > 1:
            part.suptitle(table.title)
    return plot, parts


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    edges = _edges_of_rows(names)
    axes.set_yticks(_middles(edges), list(map(wrapped, names)))
    axes.set_ylim(edges[-1], 0)


def _draw_dots(
    axes: Axes, figures: Sequence[MetricValue | None], colours: Sequence[str], edges: NDArray[Any]
) -> None:
    middles = _middles(edges)
    for field, width, alpha in (("ci95", 0.8, 1), ("bounds", 4, 0.25)):  # bounds, if it is pending
        ends = 100 * np.array(
            [getattr(each, field, None) or (None, None) for each in figures], float
        )
        axes.hlines(middles, ends[:, 0], ends[:, 1], colours, linewidth=width, alpha=alpha)
    values = 100 * np.array([each and each.value for each in figures], float)
    axes.scatter(values, middles, 5, colours, clip_on=False, zorder=2)
    for field, dashes in _BASELINE_DASHES.items():
        levels = np.repeat([100 * (getattr(each, field, None) or math.nan) for each in figures], 2)
        steps = np.repeat(edges, 2)[1:-1]
        axes.plot(levels, steps, color=GREY, linestyle=dashes, linewidth=0.8, zorder=1)


def dots(tables: Sequence[ResultsTable], unit: str, *, about_zero: bool = False) -> Plot:
    """Return a dot plot of the scores in some tables, with their intervals and baselines.

    Each column gets a panel, and the rows are those of the table. `unit` labels the axis, and
    `about_zero` allows negative values and marks zero.
    """
    plot, parts = _stacked(tables)
    for part, table in zip(parts, tables, strict=True):
        rows, colours = zip(*_lines(table), strict=True)
        names = [row.name for row in rows]
        panels = part.subplots(1, len(table.columns), sharex=True, sharey=True, squeeze=False)[0]
        for column, axes in enumerate(panels):
            figures = [row.cells[column].score if row.cells else None for row in rows]
            _draw_dots(axes, figures, colours, _edges_of_rows(names))
            axes.set_title(_heading(table.columns[column], len(panels)))
            axes.xaxis.set_major_locator(MaxNLocator(max(2, 10 // len(panels)), steps=[1, 2, 4, 5]))
            axes.tick_params(left=False)
            axes.spines.left.set_visible(False)
            axes.grid()
            if about_zero:
                axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
        if not about_zero:
            panels[0].set_xlim(0, min(100, panels[0].get_xlim()[1]))
        _name_rows(panels[0], names)
        for label, row, colour in zip(panels[0].get_yticklabels(), rows, colours, strict=True):
            if not row.cells:
                label.set(fontweight="bold", color=colour)
        part.supxlabel(unit)
    drawn = [cell.score for table in tables for row in table.runs for cell in row.cells]
    keys = [
        Line2D([], [], color=GREY, linestyle=dashes, linewidth=0.8, label=BASELINES[field])
        for field, dashes in _BASELINE_DASHES.items()
        if any(getattr(each, field, None) for each in drawn)
    ]
    return with_legend(plot, keys)


class Shaded(NamedTuple):
    text: str
    shade: float  # from 0 to 1


def shaded_table(columns: Sequence[str], rows: Mapping[str, Sequence[Shaded | None]]) -> Plot:
    """Return a plot that draws a table as a heat map, with each cell's text printed in it."""
    plot = Plot(figsize=(WIDTH, _height_of_rows(list(rows)) * 1.2 - 0.2), layout="constrained")
    axes = plot.subplots()
    shades = np.array([[cell and cell.shade for cell in own] for own in rows.values()], float)
    edges = _edges_of_rows(list(rows))
    axes.pcolormesh(np.arange(len(columns) + 1) - 0.5, edges, shades, cmap="Blues", vmin=0, vmax=1)
    for row, own in zip(_middles(edges), rows.values(), strict=True):
        for column, cell in enumerate(own):
            if cell:
                colour = "white" if cell.shade > 0.55 else "black"
                axes.text(column, row, cell.text, ha="center", va="center", color=colour)
    axes.set_xticks(range(len(columns)), [_heading(each, len(columns)) for each in columns])
    axes.tick_params(left=False, bottom=False, labelbottom=False, labeltop=True)
    axes.spines[:].set_visible(False)
    _name_rows(axes, list(rows))
    return plot


def panels(
    titles: Sequence[str], across: int, height: float, *, share_y: bool
) -> tuple[Plot, Iterator[Axes]]:
    """Create a plot with one titled panel for each title, in rows `height` inches high.

    A row has at most `across` panels. Return the plot and an iterator over the panels' axes.
    """
    across = min(across, len(titles))
    rows = math.ceil(len(titles) / across)
    headings = [wrapped(title, 80 // across) for title in titles]
    height += _ROW * max(heading.count("\n") for heading in headings)
    plot = Plot(figsize=(WIDTH, rows * height + 0.5), layout="constrained")
    made = list(plot.subplots(rows, across, squeeze=False, sharex=True, sharey=share_y).flat)
    for axes, heading in zip(made, headings, strict=False):
        axes.set_title(heading)
        axes.grid(axis="y")
    for spare in range(len(titles), len(made)):
        made[spare].remove()
        made[spare - across].tick_params(labelbottom=True)
    return plot, iter(made[: len(titles)])


def curve(
    axes: Axes, places: Sequence[float], figures: Sequence[MetricValue | None], position: int
) -> None:
    """Draw scores on a plot's axes as a curve with its 95% band, in percent.

    `places` are the x coordinates, and `position` chooses the style. An absent or pending score
    leaves a gap.
    """
    values = 100 * np.array([each and each.value for each in figures], float)
    ends = 100 * np.array([(each and each.ci95) or (None, None) for each in figures], float)
    axes.fill_between(
        places, *ends.T, color=curve_style(position)["color"], alpha=0.16, linewidth=0
    )
    axes.plot(places, values, clip_on=False, **curve_style(position))
