"""What simpler explanations give, and what the brain's pattern adds: in words, as a table and as a figure."""

import pandas as pd
from matplotlib.figure import Figure

from neuropvs.report import style
from neuropvs.report.blocks import Blocks, Plot, Table
from neuropvs.report.classes import CLASS_METRICS
from neuropvs.report.learners import in_prose
from neuropvs.report.words import bracketed, capitalised, joined, number, sentences
from neuropvs.results import PredictionResult


class Baselines:
    """The rows of baselines.tsv that can be shown. There are none for a result of neuropvs 0.3."""

    def __init__(self, result: PredictionResult) -> None:
        self.result = result
        self.measure = result.cohort["global_measure"]
        self.measure_was_removed = bool(result.summary.get("global_measure"))
        self.covariates = [name for name in result.covariates if not self.measure_was_removed or name != self.measure]
        rows = result.table_or_empty("baselines")
        if not rows.empty:
            rows = rows.set_index("model").dropna(subset="r2")
            has_model = result.in_target_units and pd.notna(result.by_method["r"].get(result.headline))
            if not has_model:
                rows = rows.drop(index="brain", errors="ignore")
        self.rows = rows

    def _has(self, model: str) -> bool:
        return model in self.rows.index

    def gains_detectably(self, model: str) -> bool:
        """Whether the interval of the gain lies above zero. The brain must also have passed its test for signal."""
        if model == "brain" and self.result.headline not in self.result.methods_with_signal:
            return False
        return self._has(model) and bool(self.rows["gain_low"][model] > 0)

    @property
    def global_measure_suffices(self) -> bool:
        """Whether the global measure predicts, and the pattern, which may draw on it, does no better."""
        if self.measure_was_removed or not self._has("brain"):
            return False
        return self.gains_detectably("global") and not self.gains_detectably("brain")

    def _r2(self, model: str) -> str:
        return f"R² = {number(self.rows['r2'][model])}"

    def _gain(self, model: str) -> str:
        return bracketed(self.rows.loc[model], "gain", "gain {}, 95% interval {} to {}")

    def _of_simpler_models(self, auc_name: str) -> str:
        if not self.covariates:
            if not self._has("global"):
                return ""
            r2 = bracketed(self.rows.loc["global"], "r2", "R² = {} ({} to {})")
            return f"{capitalised(self.measure)} alone gives {r2} for the raw target."
        auc = self.rows["auc"]["covariates"]
        with_auc = f" and {auc_name} = {number(auc)}" if pd.notna(auc) else ""
        return sentences(
            f"The covariates alone give {self._r2('covariates')}{with_auc} for the raw target.",
            self._has("global") and f"With {self.measure} they give {self._r2('global')}.",
        )

    def _of_brain(self) -> str:
        if not self._has("brain") or not (self.covariates or self._has("global")):
            return ""
        rival = self.measure if self._has("global") else "the covariates"
        numbers = f"{self._r2('brain')} ({self._gain('brain')})"
        if self.gains_detectably("brain"):
            return f"The brain's pattern adds detectably to {rival}: {numbers}."
        if self.rows["gain_high"]["brain"] < 0:
            return f"The brain's pattern does worse than that: {numbers}."
        if self.rows["gain_low"]["brain"] > 0:
            return f"The brain's pattern gives {numbers}, but with no signal found, no gain is claimed."
        return f"The brain's pattern adds nothing detectable to {rival}: {numbers}."

    def in_words(self, auc_name: str) -> str:
        if self.rows.empty:
            return ""
        return sentences(self._of_simpler_models(auc_name), self._of_brain())

    def _names(self) -> list[str]:
        """What each row's model holds."""
        covariates = ["covariates"] if self.covariates else []
        removed_measure = [self.measure] if self.measure_was_removed else []
        terms = {
            "covariates": covariates or ["no covariates"],
            "global": [*covariates, self.measure],
            "brain": [*covariates, *removed_measure, "the brain's pattern"],
        }
        return [capitalised(" + ".join(terms[model])) for model in self.rows.index]

    def figure(self) -> Figure:
        """R² and the gains, in panels of one scale."""
        rows = self.rows
        figure, panels = style.named_rows(self._names(), 2, row_height=0.28)
        labels = {"r2": "R² of the raw target", "gain": "Gain in R² over the row above"}
        for axes, (column, label) in zip(panels, labels.items(), strict=True):
            axes.hlines(range(len(rows)), rows[f"{column}_low"], rows[f"{column}_high"], color=style.BLUE)
            is_filled = [column == "r2" or self.gains_detectably(model) for model in rows.index]
            style.dots(axes, rows[column], is_filled)
            style.guide(axes)
            axes.set_xlabel(label)
        limits = [limit for axes in panels for limit in axes.get_xlim()]
        for axes in panels:
            axes.set_xlim(min(limits), max(limits))
        return figure

    def blocks(self) -> Blocks:
        if self.rows.empty:
            return
        has_auc = self.rows["auc"].notna().any()
        columns = ["Model", "R²", "Gain over the row above"]
        if has_auc:
            columns.append("AUC")
        class_metrics = [metric for metric in CLASS_METRICS if metric in self.rows]
        columns += [CLASS_METRICS[metric] for metric in class_metrics]
        cells = []
        for name, (_, row) in zip(self._names(), self.rows.iterrows(), strict=True):
            of_row = [name, bracketed(row, "r2"), bracketed(row, "gain")]
            if has_auc:
                of_row.append(number(row["auc"]))
            cells.append(of_row + [bracketed(row, metric) for metric in class_metrics])
        pattern_includes_measure = self._has("global") and self._has("brain") and not self.measure_was_removed
        caption = sentences(
            "Held-out R² of the raw target in the same folds, with 95% intervals. The first gain is over the mean.",
            self.covariates and f"Covariates: {joined(self.covariates)}.",
            not self._has("global") and "These data have no global measure.",
            self._has("brain") and f"The pattern is that of {in_prose(self.result.headline)}.",
            pattern_includes_measure
            and f"It takes the place of {self.measure}, which it is free to use, so its gain can be negative.",
        )
        yield Table("Baselines", caption, columns, cells)
        caption = "Lines are 95% intervals. A gain's dot is filled where it is detectably above zero."
        yield Plot("baselines", "What the brain's pattern adds", caption, self.figure)

    def methods_sentence(self) -> str:
        if self.rows.empty:
            return ""
        models = ["the covariates" if self.covariates else "the mean"]
        if self._has("global"):
            models.append(f"a curve in {self.measure} added to that")
        return (
            f"As baselines, the raw target was predicted in held-out rows from {joined(models)}. "
            "Each gain in R² has a paired interval."
        )
