"""Names and numbers as a reader sees them."""

import math
from collections.abc import Iterable
from typing import Any

METHODS = {
    "pvsU": "PVS-U",
    "pvsU50": "PVS-U 50%",
    "pvsU10": "PVS-U 10%",
    "pvsU1": "PVS-U 1%",
    "pvsB": "PVS-B",
    "pvsB50": "PVS-B 50%",
    "pvsB10": "PVS-B 10%",
    "pvsB1": "PVS-B 1%",
    "minP": "Min-p",
    "pvsAuto": "PVS-auto",
    "univariate": "Univariate",
    "univariateFdr": "Univariate, FDR",
    "univariateBonferroni": "Univariate, Bonferroni",
    "ols": "OLS",
    "elasticNet": "Elastic net",
    "ridge": "Ridge",
    "lasso": "Lasso",
    "randomForest": "Random forest",
    "xgboost": "XGBoost",
    "svrLinear": "Linear SVR",
    "svrPoly": "Polynomial SVR",
    "svrRbf": "RBF SVR",
}
METRICS = {"r": "r", "r2": "R²", "mae": "MAE", "rmse": "RMSE", "auc": "AUC"}
ANALYSES = {
    "pvs": "Polyvertex score",
    "association": "Association",
    "regions": "Regional models",
    "validation": "Saved model",
    "reference": "Reference",
}
ABSENT = "–"


def label(method: str) -> str:
    return METHODS.get(method, method)


def in_prose(method: str) -> str:
    """A method's name within a sentence."""
    if method.startswith("univariate") and "," in label(method):
        return f"univariate models ({label(method).partition(', ')[2]})"
    name = label(method)
    return name[0].lower() + name[1:] if name.split()[0].istitle() else name


def number(value: Any, form: str = ".2f") -> str:
    if value is None or not math.isfinite(value):
        return ABSENT
    text = format(value, form)
    return (text.lstrip("-") if float(text.replace(",", "").rstrip("%")) == 0 else text).replace("-", "−")


def size(value: float) -> str:
    """Three significant digits, for numbers in the user's units."""
    return number(value, ",.0f" if 100 <= abs(value) < 1e7 else "#.3g")


def p_value(value: float) -> str:
    return number(value, ".3f" if value >= 0.00095 else ".1e")


def bracketed(row: Any, metric: str, layout: str = "{} [{}, {}]") -> str:
    """A metric with its interval."""
    show: Any = size if metric in ("mae", "rmse") else number
    if not math.isfinite(row[metric]):
        return ABSENT
    if not math.isfinite(row[f"{metric}_low"]):
        return layout[: layout.index("{}") + 2].format(show(row[metric]))
    return layout.format(*(show(row[metric + end]) for end in ("", "_low", "_high")))


def joined(items: Iterable[str]) -> str:
    *most, last = [*items] or [""]
    return f"{', '.join(most)} and {last}" if most else last


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def sentences(*parts: Any) -> str:
    """Those of `parts` that are not empty or False."""
    return " ".join(filter(None, parts))
