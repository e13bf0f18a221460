"""The results of a run, as the terminal shows them."""

import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from rich import box
from rich.table import Table

from neuropvs.cli.display import say
from neuropvs.results import PredictionResult, Result, Results
from neuropvs.results.names import REPORT
from neuropvs.results.prediction import signal_in_words, was_tested, why_p_did_not_decide
from neuropvs.results.within import within_in_words

METRIC_TITLES = {"r": "r", "r2": "R²", "auc": "AUC"}
HEADLINE_MARK = "*"
SMALLEST_P_SHOWN = 0.001


def show_results(results: Results, output: Path) -> None:
    """Print each result's finding, with a table if it predicts, and then where to read more."""
    for result in results:
        if isinstance(result, PredictionResult):
            _show_prediction(result)
        else:
            say(f"\n{_heading(result)}: {result.in_brief()}.")
    if len(results):
        report = output / REPORT
        say(f"\nReport: {report}" if report.exists() else f"\nResults: {output}")


def _show_prediction(result: PredictionResult) -> None:
    say(f"\n{_heading(result)}: {_verdict(result)}.")
    say(_performance_table(result))
    headline = result.by_method.loc[result.headline]
    remark = why_p_did_not_decide(headline)
    say(f"{HEADLINE_MARK} The headline method is {result.headline}: {_test_in_words(headline)}{remark}.")
    if within := within_in_words(result):
        say(within)
    if baselines := _baselines_in_words(result):
        say(baselines)
    if result.views is not None and result.views["r2"].notna().any():
        say(f"The views, in the {result.views['n'].iloc[0]} who have them all:")
        say(_views_table(result.views))


def _views_table(views: pd.DataFrame) -> Table:
    titles = {"r2": "R² alone [95%]", "r2_without": "R² without it", "loss": "loss without it [95%]"}
    table = Table("view", *titles.values(), box=box.SIMPLE_HEAD, collapse_padding=True)
    for _, row in views.iterrows():
        alone = f"{row['r2']: .3f}{_interval(row, 'r2', digits=2)}"
        loss = f"{row['loss']: .3f}{_interval(row, 'loss', digits=3)}"
        table.add_row(row["view"], alone, f"{row['r2_without']: .3f}", loss)
    return table


def _heading(result: Result) -> str:
    size = f"n = {result.cohort['n']}"
    if "n_test" in result.summary:
        size += f", {result.summary['n_test']} in the test set"
    return f"{result.target}, {result.analysis} ({size})"


def _verdict(result: PredictionResult) -> str:
    if result.methods_with_signal:
        return f"signal found by {', '.join(result.methods_with_signal)}"
    if any(was_tested(row) for _, row in result.by_method.iterrows()):
        return "no detectable signal"
    return "not tested"


def _performance_table(result: PredictionResult) -> Table:
    performance = result.by_method
    metrics = [name for name in METRIC_TITLES if name in performance]
    if not result.in_target_units:
        metrics.remove("r2")

    titles = [f"{METRIC_TITLES[name]} [95%]" for name in metrics]
    table = Table("method", *titles, "signal", box=box.SIMPLE_HEAD, collapse_padding=True)
    for method, row in performance.iterrows():
        name = f"{method} {HEADLINE_MARK}" if method == result.headline else str(method)
        table.add_row(name, *_cells(row, metrics))
    return table


def _cells(row: pd.Series, metrics: Sequence[str]) -> list[str]:
    if pd.isna(row["r"]):
        return ["no region survives"]
    cells = [f"{row[name]: .3f}{_interval(row, name, digits=2)}" for name in metrics]
    if not was_tested(row):
        return [*cells, "not tested"]
    return [*cells, "yes" if row["signal"] else "no"]


def _interval(row: pd.Series, name: str, digits: int) -> str:
    """The interval of a column, to follow its value, or "" if it has none."""
    low = row[f"{name}_low"]
    high = row[f"{name}_high"]
    if pd.isna(low):
        return ""
    return f" [{low:.{digits}f}, {high:.{digits}f}]"


def _test_in_words(row: pd.Series) -> str:
    p = row["p_permutation"]
    if pd.isna(p):
        return signal_in_words(row)
    if row["p_is_bound"] or p < SMALLEST_P_SHOWN:
        # A bound is rounded up, so that it stays true.
        n_steps = math.ceil(round(p / SMALLEST_P_SHOWN, 6))
        return f"{signal_in_words(row)}, p < {n_steps * SMALLEST_P_SHOWN:.3f}"
    return f"{signal_in_words(row)}, p = {p:.3f}"


def _baselines_in_words(result: Result) -> str:
    """What the covariates explain, and what the global measure and then the pattern gain. "" if that is unknown."""
    if result.baselines is None:
        return ""
    baselines = result.baselines.set_index("model").dropna(subset="r2")
    has_covariates = result.cohort["covariates"] or result.cohort["site_column"]

    steps = []
    if has_covariates and "covariates" in baselines.index:
        steps.append(f"{baselines.loc['covariates', 'r2']:.3f} from the covariates")
    for model, source in (("global", result.cohort["global_measure"]), ("brain", "the brain's pattern")):
        if model in baselines.index:
            row = baselines.loc[model]
            gain = f"{row['gain']:+.3f}{_interval(row, 'gain', digits=3)}"
            steps.append(f"{row['r2']:.3f} with {source} (gain {gain})")
    return f"R² of the raw target: {'; '.join(steps)}." if steps else ""
