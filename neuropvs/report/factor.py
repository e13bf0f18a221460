"""The factor model behind a target: its diagram and its fit. Lengths are in inches."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Rectangle

from neuropvs.report import style
from neuropvs.report.blocks import Blocks, Plot
from neuropvs.report.section import Section
from neuropvs.report.words import number, sentences

GENERAL = "g"
ROW_HEIGHT = 0.34
CENTRE = 3.3  # the middle of the tests' boxes
BOX_HALF_WIDTH = 0.8
OVAL_HALF_WIDTH = 0.55
FACTOR_DISTANCE = 2.65  # from the centre


def _draw_loading(axes: Axes, start: np.ndarray, end: np.ndarray, loading: float, colour: str) -> None:
    arrow = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0, "linewidth": 0.8}
    axes.annotate("", tuple(end), tuple(start), arrowprops=arrow)
    x, y = start + 0.72 * (end - start)
    backing = {"facecolor": "white", "linewidth": 0, "pad": 1}
    axes.text(x, y, number(loading), ha="center", va="center", size=6.5, bbox=backing, zorder=5)


def diagram(loadings: pd.DataFrame) -> Figure:
    """Tests in the middle, g on their left and the specific factors on their right.

    `loadings` has lavaan's columns: the factor is `lhs`, the test is `rhs`, and `std_all` is the standardised loading.
    """
    specific_tests = loadings["rhs"][loadings["lhs"] != GENERAL]
    tests = list(dict.fromkeys([*specific_tests, *loadings["rhs"]]))
    height = ROW_HEIGHT * len(tests) + 0.2
    figure = style.blank_figure(height, 2 * CENTRE)
    axes = style.axes_at(figure, 0, 0, 2 * CENTRE, height)
    axes.set(xlim=(0, 2 * CENTRE), ylim=(height, 0))
    axes.set_axis_off()

    y_of_test = {test: 0.1 + ROW_HEIGHT * (position + 0.5) for position, test in enumerate(tests)}
    for test, y in y_of_test.items():
        corner = (CENTRE - BOX_HALF_WIDTH, y - 0.12)
        axes.add_patch(Rectangle(corner, 2 * BOX_HALF_WIDTH, 0.24, facecolor="#F3F3F3", edgecolor=style.INK))
        axes.text(CENTRE, y, style.short(test, 24), ha="center", va="center")

    for factor, rows in loadings.groupby("lhs", sort=False):
        side = -1 if factor == GENERAL else 1
        colour = style.BLUE if factor == GENERAL else style.GREEN
        x = CENTRE + side * FACTOR_DISTANCE
        y = float(np.mean([y_of_test[test] for test in rows["rhs"]]))
        oval = Ellipse((x, y), 2 * OVAL_HALF_WIDTH, 0.48, facecolor="white", edgecolor=colour, linewidth=1.2, zorder=3)
        axes.add_patch(oval)
        axes.text(x, y, style.short(factor, 15), ha="center", va="center", zorder=4)
        for test, loading in zip(rows["rhs"], rows["std_all"], strict=True):
            start = np.array([x - side * OVAL_HALF_WIDTH, y])
            end = np.array([CENTRE + side * BOX_HALF_WIDTH, y_of_test[test]])
            _draw_loading(axes, start, end, loading, colour)
    return figure


def factor_blocks(section: Section) -> Blocks:
    """Nothing, unless the target came from a factor model."""
    result = section.result
    parameters = result.table_or_empty("factor_parameters")
    fit_table = result.table_or_empty("factor_fit")
    if parameters.empty or fit_table.empty:
        return
    fit = fit_table.set_index("measure")["value"]
    text = fit.map(partial(number, form=".3f"))
    caption = sentences(
        f"Standardised loadings, fitted to the {fit['ntotal']:,.0f} {section.factor_rows}.",
        f"Robust CFI = {text['cfi.robust']}, TLI = {text['tli.robust']} and RMSEA = {text['rmsea.robust']} (90% "
        f"interval {text['rmsea.ci.lower.robust']} to {text['rmsea.ci.upper.robust']}); SRMR = {text['srmr']}.",
        section.refits_factor_in_folds and "Cross-validation fitted the model anew in each fold.",
    )
    loadings = parameters[parameters["op"] == "=~"]
    yield Plot("factor", "The factor model", caption, partial(diagram, loadings), essential=True)
    for problem in result.summary.get("factor_problems", ()):
        yield f"A problem with the factor model: {problem}"
