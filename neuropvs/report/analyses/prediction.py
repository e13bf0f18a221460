"""What every predictive analysis says and shows: its answer, its performance, its baselines and its predictions."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from neuropvs.report import phrases, style
from neuropvs.report import prediction_charts as charts
from neuropvs.report.baselines import Baselines
from neuropvs.report.blocks import Answer, Blocks, Plot, Table
from neuropvs.report.classes import Classes
from neuropvs.report.learners import in_prose, is_univariate, label
from neuropvs.report.section import Section
from neuropvs.report.subgroups import subgroup_blocks
from neuropvs.report.views import ViewComparison
from neuropvs.report.within import within_blocks, within_methods_text, within_verdict
from neuropvs.report.words import (
    METRICS,
    bracketed,
    capitalised,
    counted,
    joined,
    metric_value,
    number,
    p_bound,
    p_statement,
    p_value,
    sentences,
    span,
)
from neuropvs.results import PredictionResult
from neuropvs.results.prediction import was_tested, why_p_did_not_decide
from neuropvs.results.within import follows_within, within_in_words


def _is_bound(row: pd.Series) -> bool:
    is_bound = row.get("p_is_bound")
    return bool(pd.notna(is_bound) and is_bound)


def _p_cell(row: pd.Series) -> str:
    return f"< {p_bound(row['p_permutation'])}" if _is_bound(row) else p_value(row["p_permutation"])


def _test_in_words(row: pd.Series) -> str:
    if pd.isna(row["p_permutation"]):
        return ""
    if row.get("n_permutations") == 0:
        return f"That r is so far above zero that {p_statement(_p_cell(row))}, with no need to permute."
    return f"The permutation test gives {p_statement(_p_cell(row))}{why_p_did_not_decide(row)}."


def _signal_cell(row: pd.Series) -> str:
    if pd.isna(row["r"]):
        return "no model"
    if not was_tested(row):
        return "not tested"
    return "yes" if row["signal"] else "not detected"


class PredictionSection(Section[PredictionResult]):
    """A subclass adds what is its own to the blocks, the table of performance and the methods text."""

    always_beside_headline: ClassVar[tuple[str, ...]] = ()  # methods whose accuracy the answer gives too
    shows_squared_r: ClassVar[bool] = False
    predictions_are_essential: ClassVar[bool] = True

    # How the result was evaluated

    @property
    def is_from_version_0_3(self) -> bool:
        return "splitting" not in self.result.summary

    @property
    @abstractmethod
    def splitting_in_version_0_3(self) -> str:
        """That version saved no `splitting`, as each analysis had its own."""

    @property
    def splitting(self) -> str:
        """How people were held out: "folds", "sites", "splitter", "split" or "none"."""
        return str(self.result.summary.get("splitting", self.splitting_in_version_0_3))

    @property
    def is_cross_validated(self) -> bool:
        return self.splitting not in ("split", "none")

    @property
    def holds_out_sites(self) -> bool:
        return self.splitting != "none" and self.result.options["cv"] == "site"

    @property
    def errors_are_in_sds(self) -> bool:
        """Whether predictions are in SDs of the target, and not in its units."""
        return False

    @property
    def learns_from_training_rows(self) -> bool:
        return self.splitting != "none"

    @property
    def factor_rows(self) -> str:
        return "training rows" if self.splitting == "split" else "included rows"

    @property
    def refits_factor_in_folds(self) -> bool:
        return self.is_cross_validated

    @cached_property
    def performance(self) -> pd.DataFrame:
        """Indexed by method."""
        return self.result.by_method

    @cached_property
    def baselines(self) -> Baselines:
        return Baselines(self.result)

    @cached_property
    def classes(self) -> Classes:
        return Classes(self.result)

    @cached_property
    def views(self) -> ViewComparison:
        return ViewComparison(self.result)

    @property
    def mapped_method(self) -> str:
        """Whose map stands for the result: the headline's, unless only others found signal."""
        with_signal = self.result.methods_with_signal
        if with_signal and self.result.headline not in with_signal:
            return with_signal[0]
        return self.result.headline

    # The answer

    @property
    def _auc_name(self) -> str:
        return "AUC within sites" if self.result.cohort["site_column"] else "AUC"

    def _setting(self, n_rows: int) -> str:
        cohort = self.result.cohort
        noun = "participant" if cohort["n"] == cohort["n_participants"] else phrases.row_noun(self.result)
        who = counted(n_rows, noun)
        if self.holds_out_sites:
            return f"in {who} at held-out sites"
        if self.is_cross_validated:
            return f"in {who}, cross-validated"
        if self.splitting == "split":
            return f"in the test set of {who}"
        return f"in {who}"

    def _metrics_in_words(self, row: pd.Series, r_layout: str) -> str:
        metrics = [bracketed(row, "r", r_layout)]
        if self.result.in_target_units:
            metrics.append(bracketed(row, "r2", "R² = {} ({} to {})"))
        if pd.notna(row.get("auc")):
            metrics.append(bracketed(row, "auc", self._auc_name + " = {} ({} to {})"))
        return joined(metrics)

    def _accuracy(self, row: pd.Series) -> str:
        headline = self.result.headline
        metrics = self._metrics_in_words(row, "r = {} (95% interval {} to {})")
        parts = [
            f"With {in_prose(headline)} {self._setting(int(row['n']))}, {metrics}.",
            pd.notna(row.get("r2_within_site"))
            and "r is within sites. R² is what a new site would get; if its mean error were known and taken off, R² "
            f"would be {number(row['r2_within_site'])}.",
            _test_in_words(row),
        ]
        for method in self.always_beside_headline:
            if method != headline and method in self.performance.index:
                metrics = self._metrics_in_words(self.performance.loc[method], "r = {} ({} to {})")
                parts.append(f"{capitalised(in_prose(method))} gives {metrics}.")
        return sentences(*parts)

    def _covariates(self, row: pd.Series) -> str:
        """What was removed, and what the simpler explanations give."""
        if self.result.covariates:
            removed = f"This is for what is left after removing {joined(self.result.covariates)}."
        else:
            removed = "No covariates were removed."
        if not self.baselines.rows.empty:
            return sentences(removed, self.baselines.in_words(self._auc_name))
        if pd.isna(row.get("covariates_r2")):
            return removed

        metrics = [f"R² = {number(row['covariates_r2'])}"]
        if pd.notna(row.get("covariates_auc")):
            metrics.append(f"{self._auc_name} = {number(row['covariates_auc'])}")
        is_in_sample = self.is_from_version_0_3 and self.splitting == "none"
        subject = "The covariates alone, fitted in this cohort," if is_in_sample else "The covariates alone"
        return f"{removed} {subject} give {joined(metrics)} for the raw target."

    def about_the_model(self) -> str:
        """What the answer must add about where the model came from."""
        return ""

    def answer(self) -> Answer:
        result = self.result
        if self.performance.empty:
            return Answer(False, "No answer.", f"{result.place}/performance.tsv is missing or empty.")
        row = self.performance.loc[result.headline]
        has_model = pd.notna(row["r"])
        has_signal = result.headline in result.methods_with_signal
        others = [in_prose(method) for method in result.methods_with_signal if method != result.headline]
        # Version 0.3 saved "no signal" for a method that it did not permute, and its page said so.
        is_untested = has_model and pd.isna(row["signal"])
        detail = sentences(
            has_model and self._accuracy(row),
            within_in_words(result),
            has_signal
            and result.in_target_units
            and row["r2"] <= 0
            and "The scores order people better than chance, but as values they are no closer than the mean.",
            has_model and self._covariates(row),
            has_model and self.classes.in_words(),
            not has_model and "No region survived correction, so there is no univariate model to test.",
            self.views.in_words(),
            self.about_the_model(),
            not has_signal
            and others
            and f"That method was fixed beforehand. Signal was detected with {joined(others)}.",
            not result.methods_with_signal and not is_untested and "A larger sample may still find signal.",
        )
        if has_signal:
            verdict = f"The brain data predict {result.target}."
            if self.baselines.global_measure_suffices:
                verdict += f" But they add nothing detectable to {self.baselines.measure}."
        elif is_untested:
            verdict = "Signal was not tested."
        elif others:
            verdict = f"No detectable signal with {in_prose(result.headline)}."
        else:
            verdict = "No detectable signal."
        verdict = sentences(verdict, within_verdict(result, has_signal=has_signal))
        return Answer(has_signal or bool(follows_within(result)), verdict, detail)

    def differences(self) -> str:
        """How the headline's r compares with each other method's."""
        headline = self.result.headline
        pairs = self.result.table_or_empty("comparisons")
        n_models = self.performance["r"].count()
        if pairs.empty or n_models < 2 or pd.isna(self.performance["r"][headline]):
            return ""
        lower = []
        higher = []
        for _, pair in pairs[(pairs["metric"] == "r") & pairs["differs"]].iterrows():
            better, worse = pair[["first", "second"] if pair["difference"] > 0 else ["second", "first"]]
            if better == headline:
                lower.append(in_prose(worse))
            elif worse == headline:
                higher.append(in_prose(better))
        name = in_prose(headline)
        if not lower and not higher:
            return f"No method differs detectably from {name} in r."
        return sentences(
            lower and f"r is higher with {name} than with {joined(lower)}.",
            higher and f"r is lower with {name} than with {joined(higher)}.",
            len(lower) + len(higher) < n_models - 1 and "The other methods do not differ detectably from it.",
            "These rest on paired intervals, corrected for the number of pairs.",
        )

    # Tables and figures

    def performance_notes(self) -> str:
        """What the caption of the table of performance must add for this analysis."""
        return ""

    def _metrics_among(self, metrics: Sequence[str]) -> list[str]:
        """Those that were saved and that mean something."""
        needs_units = () if self.result.in_target_units else ("r2", "mae", "rmse")
        return [metric for metric in metrics if metric in self.performance and metric not in needs_units]

    def performance_table(self) -> Table:
        performance = self.performance
        metrics = self._metrics_among(list(METRICS))
        within_site = [metric for metric in METRICS if f"{metric}_within_site" in performance]
        has_several = len(performance) > 1

        columns = ["Method", *(METRICS[metric] for metric in metrics)]
        columns += [f"{METRICS[metric]} within sites" for metric in within_site]
        if self.shows_squared_r:
            columns.append("r²")
        rows = []
        for method, row in performance.iterrows():
            mark = " *" if has_several and method == self.result.headline else ""
            cells = [label(str(method)) + mark]
            cells += [bracketed(row, metric) for metric in metrics]
            cells += [metric_value(row[f"{metric}_within_site"], metric) for metric in within_site]
            if self.shows_squared_r:
                cells.append(number(row["r_squared"]))
            rows.append([*cells, _p_cell(row), _signal_cell(row)])

        caption = sentences(
            "In brackets are 95% intervals. Signal is decided by a test, and not by them.",
            self.classes.meaning_of_metrics,
            "auc" in performance and self.result.cohort["site_column"] and "AUC counts pairs of people from one site.",
            within_site
            and "r is within sites. R², MAE and RMSE are what a new site would get without its targets. The "
            "within-site figures take off each site's mean error first.",
            has_several and "* The method fixed beforehand.",
            self.shows_squared_r and "r² is Zhao et al.'s squared r, and 0 where r is negative.",
            self.is_cross_validated
            and performance["p_permutation"].isna().any()
            and not self.is_from_version_0_3
            and "A method with no p has signal if its r is over five standard errors, and is otherwise not tested.",
            self.performance_notes(),
            any(map(is_univariate, performance.index)) and "Univariate rows give the median over surviving regions.",
            self.errors_are_in_sds and "Errors are in SDs of the target.",
        )
        return Table("Performance", caption, [*columns, "p", "Signal"], rows)

    @property
    def meaning_of_dots(self) -> str:
        if self.performance["signal"].isna().any():
            return "A dot is filled where there is signal, and hollow where none was found or there was no test."
        return "A dot is filled where there is signal."

    def performance_figure(self) -> Figure:
        if self.performance.empty:
            return super().performance_figure()
        return charts.methods_compared(self.performance, self._metrics_among(["r", "r2", "auc"]))

    def baselines_figure(self) -> Figure:
        if self.baselines.rows.empty:
            return super().baselines_figure()
        return self.baselines.figure()

    def views_figure(self) -> Figure:
        if self.views.rows.empty:
            return super().views_figure()
        return self.views.figure()

    def _scored_rows(self, table_name: str) -> pd.DataFrame:
        """The rows that performance was measured on, with the headline's column as `score`."""
        table = self.result.table_or_empty(table_name)
        if table.empty or self.classes.kind == "multiclass":
            return pd.DataFrame()
        if "scored" in table:
            table = table[table["scored"]]
        elif self.splitting == "sites":
            table = table[table["fold"].duplicated(keep=False)]  # Version 0.3 did not score a site of one.
        rows = table.filter(["participant_id", "session_id", "condition", "observed"]).assign(
            score=table[self.result.headline]
        )
        return rows.dropna(subset=["observed", "score"])

    @property
    def _plotted_model(self) -> str:
        if is_univariate(self.result.headline):
            return "the strongest region's univariate model"
        return in_prose(self.result.headline)

    def predictions_figure(self) -> Figure:
        if self.classes.can_be_drawn:
            return self.classes.figure()
        rows = self._scored_rows("predictions")
        if rows.empty:
            return super().predictions_figure()
        name = style.short(self.result.target, 22)
        if self.result.covariates:
            name += ", adjusted"
        if self.errors_are_in_sds:
            name += " (SDs)"
        observed = rows["observed"].to_numpy()
        predicted = rows["score"].to_numpy()
        return charts.predicted_against_observed(observed, predicted, name, self.result.in_target_units)

    def _predictions_blocks(self) -> Blocks:
        if self.classes.can_be_drawn:
            yield from self.classes.blocks(essential=self.predictions_are_essential)
            return
        if self._scored_rows("predictions").empty:
            return
        result = self.result
        levels = result.summary.get("levels")
        n_repeats = self.performance.loc[result.headline].get("repeats", 1)
        caption = sentences(
            f"Held-out predictions of {self._plotted_model}.",
            n_repeats > 1 and f"Each is the mean over {n_repeats} repeats of the cross-validation.",
            "On the right, participants are binned by prediction: dots are means, and lines span the middle half.",
            result.in_target_units and "Dashed lines mark equality.",
            levels and f"{levels[0]} is coded 0 and {levels[1]} is coded 1.",
            result.covariates and f"The target is adjusted for {joined(result.covariates)}.",
            self.holds_out_sites and "A held-out site gets the others' average effect, so its own offset stays in.",
        )
        title = "Predicted against observed"
        yield Plot("predictions", title, caption, self.predictions_figure, essential=self.predictions_are_essential)

    def _subgroup_blocks(self) -> Blocks:
        # In version 0.3, r came from the predictions themselves unless they were cross-validated.
        has_scores = self.is_cross_validated or not self.is_from_version_0_3
        scores = self._scored_rows("standardised_scores" if has_scores else "predictions")
        return subgroup_blocks(self.result, scores, model_name=self._plotted_model, centre_sites=self.holds_out_sites)

    def further_blocks(self) -> Blocks:
        """What this analysis shows after the blocks that all share."""
        return ()

    def blocks(self) -> Blocks:
        if self.performance.empty:
            return
        yield self.performance_table()
        yield from within_blocks(self.result)
        yield from self.baselines.blocks()
        yield from self._predictions_blocks()
        yield from self._subgroup_blocks()
        yield from self.further_blocks()

    # The methods text

    def site_metrics(self) -> str:
        has_auc_by_site = self.result.cohort["site_column"] and "auc" in self.performance
        return sentences(
            self.holds_out_sites
            and "r was computed within sites. R² and the errors were computed without the held-out site's mean.",
            has_auc_by_site and "AUC counted pairs from one site only.",
        )


def cross_validation_text(sections: Sequence[PredictionSection]) -> str:
    """How everyone was held out in one run. It ends a sentence that begins "... were assessed"."""
    results = [section.result for section in sections]
    n_folds = phrases.count_of(results, "n_folds")
    schemes = {
        "folds": f"by {n_folds}-fold cross-validation.",
        "sites": f"by holding out each of {n_folds} sites in turn.",
        "splitter": f"by cross-validation in the {n_folds} folds of a given scikit-learn splitter.",
    }
    repeats = [count for section in sections for count in section.performance.get("repeats", [1])]
    repeats_vary = min(repeats) < max(repeats)
    return sentences(
        schemes[sections[0].splitting],
        max(repeats) > 1
        and f"It was done {span(repeats)} times with new folds"
        f"{' (see performance.tsv for each method)' if repeats_vary else ''}, and each row's held-out predictions "
        "were averaged.",
        phrases.is_clustered(results)
        and f"No {phrases.independent_units(results)} were split between training and held-out rows.",
    )


def _classes_text(sections: Sequence[PredictionSection]) -> str:
    texts = []
    for section in sections:
        text = section.classes.methods_sentence(is_saved_model=section.splitting == "none")
        texts.append(f"For {section.result.target}: {text}" if text and len(sections) > 1 else text)
    return sentences(*texts)


def inference_text(
    sections: Sequence[PredictionSection], in_version_0_3: Callable[[Sequence[PredictionResult]], str]
) -> str:
    """How one run made its intervals, tested for signal, and found its baselines."""
    results = [section.result for section in sections]
    if sections[0].is_from_version_0_3:
        return in_version_0_3(results)
    return sentences(
        phrases.for_each_target(results, lambda result: result.summary["intervals"]),
        phrases.for_each_target(results, lambda result: result.summary["test"]),
        *dict.fromkeys(map(within_methods_text, results)),
        sections[0].baselines.methods_sentence(),
        _classes_text(sections),
    )
