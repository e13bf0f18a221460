"""Charts of how well classes are told apart: ROC curves, calibration, and the confusion matrix."""

from collections.abc import Mapping
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neuropvs.report import style

COLOURS = (style.BLUE, style.ORANGE, style.GREEN, style.RED, style.PINK, style.SKY, style.BROWN, style.INK)
ROWS_PER_BIN = 30
FEWEST_BINS = 3
MOST_BINS = 10
MOST_IN_A_LEGEND = 8
SIDE = 1.7


class Curve(NamedTuple):
    """A value for each row, and whether the row is of the class that the value rises with."""

    values: np.ndarray
    is_positive: np.ndarray


def roc_points(curve: Curve, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rates. The area under them is the AUC over pairs from one site.

    A positive row's false positive rate is the share of its own site's negative rows that outscore it.
    """
    rates = []
    n_pairs = []
    for site in np.unique(sites):
        negatives = np.sort(curve.values[(sites == site) & ~curve.is_positive])
        positives = curve.values[(sites == site) & curve.is_positive]
        n_beaten = (np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, side="right")) / 2
        rates.append(1 - n_beaten / max(len(negatives), 1))
        n_pairs.append(np.full(len(positives), len(negatives)))
    false_rates = np.concatenate(rates)
    order = np.argsort(false_rates)
    weights = np.concatenate(n_pairs)[order]
    true_rates = weights.cumsum() / max(weights.sum(), 1)
    return np.concatenate([[0], false_rates[order], [1]]), np.concatenate([[0], true_rates, [1]])


def _unit_square(axes: Axes, *, title: str, xlabel: str, ylabel: str) -> None:
    ticks = [0, 0.5, 1]
    axes.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.7, linestyle=style.DASHES, zorder=1)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=ticks, yticks=ticks)
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel)


def _draw_roc(axes: Axes, curves: Mapping[str, Curve], sites: np.ndarray) -> None:
    _unit_square(axes, title="ROC of the brain's score", xlabel="1 − specificity", ylabel="Sensitivity")
    for (name, curve), colour in zip(curves.items(), cycle(COLOURS)):
        axes.step(*roc_points(curve, sites), where="post", color=colour, label=style.short(name, 16))
    if len(curves) <= MOST_IN_A_LEGEND:
        axes.legend(loc="lower right", handlelength=1, borderaxespad=0.1, labelspacing=0.15)


def _draw_calibration(axes: Axes, curves: Mapping[str, Curve]) -> None:
    _unit_square(axes, title="Calibration", xlabel="Predicted probability", ylabel="Observed share")
    for curve, colour in zip(curves.values(), cycle(COLOURS)):
        n_bins = np.clip(len(curve.values) // ROWS_PER_BIN, FEWEST_BINS, MOST_BINS)
        bins = np.array_split(np.argsort(curve.values), n_bins)
        predicted = [curve.values[rows].mean() for rows in bins]
        observed = [curve.is_positive[rows].mean() for rows in bins]
        axes.plot(predicted, observed, "o-", color=colour, markersize=3, linewidth=0.7)


def _draw_confusion(axes: Axes, counts: pd.DataFrame) -> None:
    """Cells are shaded by their share of the true class."""
    names = [style.short(name, 9) for name in counts.index]
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    font_size = min(style.FONT_SIZE, 45 / len(names))
    for (row, column), count in np.ndenumerate(counts.to_numpy()):
        colour = "white" if shares[row, column] > 0.55 else style.INK
        axes.text(column + 0.5, row + 0.5, str(count), ha="center", va="center", color=colour, fontsize=font_size)

    centres = np.arange(len(names)) + 0.5
    n_letters = max(map(len, names)) * len(names)
    axes.set_xticks(centres, names, fontsize=min(style.FONT_SIZE, 210 / n_letters))
    axes.set_yticks(centres, names, fontsize=font_size)
    axes.set(title="Confusion", xlabel="Predicted class", ylabel="True class", ylim=(len(names), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def class_figure(
    scores: Mapping[str, Curve], sites: np.ndarray, probabilities: Mapping[str, Curve], confusion: pd.DataFrame
) -> Figure:
    """The three side by side, or the ROC curves alone if there are no probabilities. `confusion` is by true class."""
    figure = style.blank_figure(SIDE + 0.75, style.WIDTH if probabilities else SIDE + 0.8)
    _draw_roc(style.axes_at(figure, 0.5, 0.45, SIDE, SIDE), scores, sites)
    if probabilities:
        _draw_calibration(style.axes_at(figure, 2.8, 0.45, SIDE, SIDE), probabilities)
        _draw_confusion(style.axes_at(figure, 5.4, 0.45, SIDE, SIDE), confusion)
    return figure
