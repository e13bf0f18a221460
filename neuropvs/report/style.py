"""The look that all figures share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

WIDTH = 7.2  # inches: two columns of a journal
DPI = 200
FONT_SIZE = 7.5
GAP = 0.3
MOST_VECTOR_POINTS = 200
# Okabe and Ito's colours, which the colour-blind can tell apart.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
INK, GREY, PALE = "#222222", "#8A8A8A", "#D9D9D9"
COLOURS = {
    **{"pvsB": BLUE, "pvsU": ORANGE, "minP": GREY, "univariate": INK, "ols": GREY, "elasticNet": BLUE},
    **{"randomForest": GREEN, "xgboost": ORANGE, "svrLinear": SKY, "svrPoly": PINK, "svrRbf": RED},
    **{"ridge": GREEN, "lasso": ORANGE},
}
STYLE = {
    "font.family": ["sans-serif"],
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": FONT_SIZE,
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "axes.titlesize": 8,
    "axes.titley": 1.0,  # spares a search for the title's place
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text, for editors and for the reader's fonts
    "svg.hashsalt": "neuropvs",
}


def short(text: object, length: int = 36) -> str:
    """A user's text on one line of a figure. The middle goes, since names often differ only at their ends."""
    plain = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return plain if len(plain) <= length else f"{plain[: length // 2]}…{plain[1 - (length + 1) // 2 :]}"


def margin_for(labels: Iterable[str]) -> float:
    """The inches that tick labels need."""
    font = FontProperties()
    longest = sorted(labels, key=len)[-4:]
    return 0.25 + max(text_to_path.get_text_width_height_descent(text, font, False)[0] for text in longest) / 70


def blank_figure(height: float, width: float = WIDTH) -> Figure:
    figure = Figure((width, height), DPI)
    FigureCanvasAgg(figure)
    return figure


def axes_at(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Axes placed in inches. Matplotlib's layout engines would take longer than the drawing."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def panels(
    count: int, height: float, left: float = 0.65, gap: float = GAP, width: float = WIDTH, bottom: float = 0.45
) -> tuple[Figure, list[Axes]]:
    """A row of axes of this height, with room for titles and labels."""
    figure = blank_figure(height + bottom + 0.28, width)
    each = (width - left - 0.2 - gap * (count - 1)) / count
    row = [axes_at(figure, left + place * (each + gap), bottom, each, height) for place in range(count)]
    for axes in row:
        axes.xaxis.set_major_locator(MaxNLocator(max(2, min(6, int(each / 0.45))), steps=[1, 2, 2.5, 3, 4, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure, row


def named_rows(
    names: Sequence[str], count: int, row_height: float = 0.2, width: float = WIDTH
) -> tuple[Figure, list[Axes]]:
    """Panels that share a row for each name, the first on top."""
    figure, row = panels(count, row_height * (len(names) + 0.4), margin_for(names), width=width)
    for axes in row:
        axes.set(ylim=(len(names) - 0.3, -0.7), yticks=[])
        axes.spines["left"].set_visible(False)
    row[0].set_yticks(range(len(names)), names)
    row[0].tick_params(axis="y", length=0)
    return figure, row


def guide(axes: Axes, at: float = 0) -> None:
    axes.axvline(at, color=GREY, linewidth=0.6, linestyle=(0, (3, 2)), zorder=1)


def dots(axes: Axes, values: Any, filled: Any, colour: str = BLUE) -> None:
    """A dot for each row, hollow where `filled` is false."""
    values, filled = np.asarray(values, float), np.asarray(filled, bool)
    for chosen, face in ((filled, colour), (~filled, "white")):
        axes.plot(values[chosen], np.flatnonzero(chosen), "o", color=colour, markerfacecolor=face, zorder=4)


def cloud(axes: Axes, x: Any, y: Any, colour: str = BLUE) -> None:
    """Points that grow smaller and fainter the more there are."""
    count = max(len(x), 1)
    size, alpha = np.clip(14 / count**0.25, 1.2, 4), np.clip(14 / count**0.5, 0.08, 0.8)
    many = count > MOST_VECTOR_POINTS
    axes.plot(x, y, "o", color=colour, markersize=size, alpha=alpha, markeredgewidth=0, rasterized=many)
