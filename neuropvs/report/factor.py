"""The factor model behind a target: its diagram and its fit."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Rectangle

from neuropvs.report import style
from neuropvs.report.blocks import Blocks, Plot
from neuropvs.report.saved import Saved
from neuropvs.report.words import number, sentences

GENERAL = "g"
ROW = 0.34  # inches, like every length here
CENTRE, BOX, OVAL, REACH = 3.3, 0.8, 0.55, 2.65  # the boxes' middle, half-widths, and the distance to the factors


def diagram(loadings: pd.DataFrame) -> Figure:
    """Tests in the middle, g on their left and the specific factors on their right."""
    tests = list(dict.fromkeys([*loadings["rhs"][loadings["lhs"] != GENERAL], *loadings["rhs"]]))
    height = ROW * len(tests) + 0.2
    figure = style.blank_figure(height, 2 * CENTRE)
    axes = style.axes_at(figure, 0, 0, 2 * CENTRE, height)
    axes.set(xlim=(0, 2 * CENTRE), ylim=(height, 0))
    axes.set_axis_off()
    level = {test: 0.1 + ROW * (place + 0.5) for place, test in enumerate(tests)}
    for test, y in level.items():
        axes.add_patch(Rectangle((CENTRE - BOX, y - 0.12), 2 * BOX, 0.24, facecolor="#F3F3F3", edgecolor=style.INK))
        axes.text(CENTRE, y, style.short(test, 24), ha="center", va="center")
    for factor, own in loadings.groupby("lhs", sort=False):
        side, colour = (-1, style.BLUE) if factor == GENERAL else (1, style.GREEN)
        x, y = CENTRE + side * REACH, float(np.mean([level[test] for test in own["rhs"]]))
        axes.add_patch(Ellipse((x, y), 2 * OVAL, 0.48, facecolor="white", edgecolor=colour, linewidth=1.2, zorder=3))
        axes.text(x, y, style.short(factor, 15), ha="center", va="center", zorder=4)
        for test, loading in zip(own["rhs"], own["std_all"], strict=True):
            start, end = np.array([x - side * OVAL, y]), np.array([CENTRE + side * BOX, level[test]])
            arrow = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0, "linewidth": 0.8}
            axes.annotate("", tuple(end), tuple(start), arrowprops=arrow)
            backing = {"facecolor": "white", "linewidth": 0, "pad": 1}
            across, down = start + 0.72 * (end - start)
            axes.text(across, down, number(loading), ha="center", va="center", size=6.5, bbox=backing, zorder=5)
    return figure


def factor_blocks(result: Saved) -> Blocks:
    parameters, table = result.table("factor_parameters"), result.table("factor_fit")
    if parameters.empty or table.empty:
        return
    fit = dict(zip(table["measure"], table["value"], strict=True))
    show = {name: number(value, ".3f") for name, value in fit.items()}
    rows = "training rows" if result.analysis == "regions" else "included rows"
    caption = sentences(
        f"Standardised loadings, fitted to the {fit['ntotal']:,.0f} {rows}.",
        f"Robust CFI = {show['cfi.robust']}, TLI = {show['tli.robust']} and RMSEA = {show['rmsea.robust']} (90% "
        f"interval {show['rmsea.ci.lower.robust']} to {show['rmsea.ci.upper.robust']}); SRMR = {show['srmr']}.",
        result.analysis == "pvs" and "Cross-validation fitted the model anew in each fold.",
    )
    yield Plot("factor", "The factor model", caption, partial(diagram, parameters[parameters["op"] == "=~"]), True)
    for problem in result.summary.get("factor_problems", ()):
        yield f"A problem with the factor model: {problem}"
