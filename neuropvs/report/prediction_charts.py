"""Charts of the cohort and of held-out predictions."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neuropvs.report import style
from neuropvs.report.style import BLUE, GREY, INK, RED, short
from neuropvs.report.words import METRICS, label

FEWEST_FAMILIES = 5
MOST_BINS = 10
ROWS_PER_BIN = 10


def map_checks(included: pd.DataFrame) -> Figure:
    """Each map's coverage and scale, in the order of included.tsv."""
    figure, row = style.panels(2, 1.4, gap=0.85)
    flagged, place = (included["flag"].fillna("") != "").to_numpy(), np.arange(1, len(included) + 1)
    columns = {"Coverage (%)": 100 * included["coverage"], "Scale (mean size of non-zero values)": included["scale"]}
    for axes, (name, values) in zip(row, columns.items(), strict=True):
        style.cloud(axes, place[~flagged], values[~flagged])
        axes.plot(place[flagged], values[flagged], "x", color=RED, rasterized=flagged.sum() > style.MOST_VECTOR_POINTS)
        axes.set(xlabel="Row of included.tsv", title=name)
    row[0].set_ylim(min(90, 100 * included["coverage"].min() - 2), 101)
    return figure


def predicted_against_observed(observed: np.ndarray, predicted: np.ndarray, target: str, same_units: bool) -> Figure:
    figure, (left, right) = style.panels(2, 2.3, left=0.8, gap=0.9)
    style.cloud(left, observed, predicted)
    left.set(xlabel=f"Observed {target}", ylabel="Predicted" if same_units else "Score")

    bins = np.array_split(np.argsort(predicted), np.clip(len(observed) // ROWS_PER_BIN, 3, MOST_BINS))
    x, y = (np.array([values[rows].mean() for rows in bins]) for values in (predicted, observed))
    right.vlines(x, *np.array([np.quantile(observed[rows], [0.25, 0.75]) for rows in bins]).T, color=BLUE)
    right.plot(x, y, "o", color=BLUE)
    right.set(xlabel="Mean prediction" if same_units else "Mean score", ylabel=f"Observed {target}")
    for axes in (left, right) if same_units else ():
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
        centre = float(observed.mean())
        axes.axline((centre, centre), slope=1, color=GREY, linewidth=0.7, linestyle=(0, (3, 2)))
    return figure


def correlations_within(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """r of `score` and `observed` at each level, with Fisher's interval. A family counts once in its width."""
    found = []
    for level, own in rows[rows[column].fillna("") != ""].groupby(column):
        families = own["family"].nunique()
        if families >= FEWEST_FAMILIES and own["score"].nunique() > 1 and own["observed"].nunique() > 1:
            r = float(np.corrcoef(own["score"], own["observed"])[0, 1])
            z, reach = np.arctanh(np.clip(r, -0.999999, 0.999999)), 1.959964 / np.sqrt(families - 3)
            found.append((level, len(own), r, np.tanh(z - reach), np.tanh(z + reach)))
    return pd.DataFrame(found, columns=["level", "n", "r", "low", "high"])


def subgroups(levels: pd.DataFrame, overall: float) -> Figure:
    names = [f"{row.kind}: {short(row.level, 28)} (n = {row.n:,})" for row in levels.itertuples()]
    figure, (axes,) = style.named_rows(names, 1, 0.17, width=5.6)
    for kind, colour in {"Site": BLUE, "Sex": style.GREEN}.items():
        own = levels[levels["kind"] == kind]
        axes.hlines(own.index, own["low"], own["high"], color=colour)
        axes.plot(own["r"], own.index, "o", color=colour)
    style.guide(axes)
    axes.axvline(overall, color=INK, linewidth=0.7, zorder=1)
    axes.set_xlabel("r within the group")
    return figure


def methods_compared(performance: pd.DataFrame) -> Figure:
    metrics = [name for name in ("r", "r2", "auc") if name in performance]
    figure, row = style.named_rows([label(name) for name in performance.index], len(metrics))
    for axes, metric in zip(row, metrics, strict=True):
        axes.hlines(range(len(performance)), performance[f"{metric}_low"], performance[f"{metric}_high"], color=BLUE)
        style.dots(axes, performance[metric], performance["signal"])
        style.guide(axes, 0.5 if metric == "auc" else 0)
        axes.set_xlabel(METRICS[metric])
    return figure


def learning_curve(curve: pd.DataFrame) -> Figure:
    figure, row = style.panels(2, 1.9, gap=0.75)
    sizes = sorted(curve["n_train"].unique())
    for axes, metric in zip(row, ("r", "r2"), strict=True):
        for method, own in curve.groupby("method", sort=False):
            by_size, colour = own.groupby("n_train")[metric], style.COLOURS.get(str(method), INK)
            mean, sd = by_size.mean(), by_size.std()
            axes.fill_between(mean.index, mean - sd, mean + sd, color=colour, alpha=0.15, linewidth=0)
            axes.plot(mean.index, mean, "o-", color=colour, markersize=3, label=label(str(method)))
        axes.set(xscale="log", xlabel="Participants trained on", ylabel=METRICS[metric])
        axes.set_xticks(sizes, [f"{count:,}" for count in sizes])
        axes.minorticks_off()
    figure.legend(*row[0].get_legend_handles_labels(), loc="upper center", ncols=4, borderaxespad=0.1)
    return figure
