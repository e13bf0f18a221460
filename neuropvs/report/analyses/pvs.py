"""Polyvertex scores."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import pandas as pd

from neuropvs.anatomy import region_label
from neuropvs.learners.registry import COMBINED
from neuropvs.report import phrases, reliability, style, version_0_3
from neuropvs.report import prediction_charts as charts
from neuropvs.report.analyses.prediction import PredictionSection, cross_validation_text, inference_text
from neuropvs.report.blocks import Blocks, NoPictureError, Plot, Table
from neuropvs.report.learners import descriptions, in_prose, label
from neuropvs.report.result_maps import Shown, brain_figure, per_sd
from neuropvs.report.section import MainMap
from neuropvs.report.views import named_by_view
from neuropvs.report.words import joined, number, sentences, size, span

MOST_REGIONS = 12
NOTHING_ALONE = "This view predicts nothing detectable alone, so its maps may be noise."


def _mean_and_sd(curve: pd.DataFrame) -> pd.DataFrame:
    """A learning curve with bands of one SD each way, in the columns of learning_curve_summary.tsv."""
    groups = curve.groupby(["method", "n_train"], sort=False)[["r", "r2"]]
    mean = groups.mean()
    sd = groups.std()
    return mean.join([(mean - sd).add_suffix("_low"), (mean + sd).add_suffix("_high")]).reset_index()


class PVSSection(PredictionSection):
    title = "Polyvertex score"
    always_beside_headline = ("pvsB",)
    shows_squared_r = True

    @property
    def splitting_in_version_0_3(self) -> str:
        return "sites" if self.result.options["cv"] == "site" else "folds"

    def performance_notes(self) -> str:
        return version_0_3.PVS_TEST_NOTE if self.is_from_version_0_3 else ""

    def _shown(self, statistic: str, class_tag: str | None = None) -> Shown:
        """Where each class has its own maps, the first class's, unless another's tag is given."""
        method = self.mapped_method
        favoured_by_tag = self.classes.favoured_by_tag
        class_tag = class_tag or next(iter(favoured_by_tag))
        title = f"{label(method)} {statistic}"
        if favoured_by_tag[class_tag]:
            title += f" (positive: {style.short(favoured_by_tag[class_tag], 20)})"
        return Shown(method, statistic, title, is_per_sd=self._is_per_sd, class_tag=class_tag)

    @property
    def _is_per_sd(self) -> bool:
        """Whether features differ so in scale that maps are shown for one SD: a table's regions, or counts' edges."""
        if self.result.is_from_table:
            return True
        return phrases.are_edges(self.result) and "sd" in self.result.table_or_empty("edges").dropna(axis=1)

    def main_map(self) -> MainMap | None:
        if self.performance.empty:
            return None
        return MainMap(
            self._shown("pattern"),
            is_presentable=bool(self.result.methods_with_signal),
            is_finding=self.views.predicts_alone(self.result.view),
            caveat=NOTHING_ALONE,
        )

    def _leading_regions(self, class_tag: str) -> Blocks:
        try:
            by_region = per_sd(self.result, self.mapped_method, class_tag)
        except NoPictureError:
            return  # The figure's place says which file is missing.
        leading = by_region.sort_values("pattern", key=abs, ascending=False).head(MOST_REGIONS)
        rows = [
            (region_label(str(name)), size(row["pattern"]), size(row["weight"])) for name, row in leading.iterrows()
        ]
        favoured = self.classes.favoured_by_tag[class_tag]
        caption = sentences("For one SD of each region.", favoured and f"Positive values favour {favoured}.")
        yield Table("Largest pattern values", caption, ("Region", "Pattern", "Weight"), rows)

    def _weights(self) -> Blocks:
        result = self.result
        if not result.methods_with_signal:
            yield f"With no detectable signal, the weights may be noise and are not drawn. They are in {result.place}."
            return
        for section in self.by_view:
            yield from named_by_view(section.result, section._maps_of_one_view())

    def _maps_of_one_view(self) -> Blocks:
        result = self.result
        caption = sentences(
            f"The final fit of {in_prose(self.mapped_method)} to everyone. The pattern is each feature's covariance "
            "with the score, and shows where the signal is. Weights make the prediction, and also serve to cancel "
            "noise, so a large one need not mark signal. Neither map is a test of any location.",
            self.classes.direction,
            self.mapped_method == COMBINED and "These weights are its linear part, without its link or derived views.",
            not self.views.predicts_alone(result.view) and NOTHING_ALONE,
            result.is_from_table
            and "Both are for one SD of each region that the score uses; the saved files keep the table's units.",
            self._is_per_sd
            and phrases.are_edges(result)
            and "Both are for one SD of each edge; the saved matrices keep the input's units.",
        )
        class_tags = self.classes.favoured_by_tag
        maps = [self._shown(statistic, tag) for statistic in ("pattern", "weight") for tag in class_tags]
        yield Plot("maps", "Pattern and weights", caption, partial(brain_figure, result, maps), essential=True)
        yield from reliability.blocks(result, result.headline, self.classes.direction)
        if result.is_from_table:
            for tag in class_tags:
                yield from self._leading_regions(tag)

    def _learning_curve(self) -> Blocks:
        curve = self.result.table_or_empty("learning_curve")
        if curve.empty:
            return
        summary = self.result.table_or_empty("learning_curve_summary")
        bands = "Bands are where 95% of single repeats are expected to fall."
        if summary.empty:
            summary = _mean_and_sd(curve)
            bands = "Bands span one SD each way."
        caption = sentences(
            f"Means over {curve['repeat'].nunique()} repeats, each holding out a fifth of the families. {bands}",
            self.holds_out_sites and "Unlike the results above, these repeats train and test at the same sites.",
        )
        yield Plot("learning", "Learning curve", caption, partial(charts.learning_curve, summary))

    def _shares(self) -> Blocks:
        shares = self.result.summary.get("shares", {})
        if len(shares) < 2 or COMBINED not in self.result.methods_with_signal:
            return
        largest_first = sorted(shares, key=shares.get, reverse=True)
        rows = [(name, number(shares[name])) for name in largest_first]
        caption = (
            "What each linear score is multiplied by in the final fit, before the link. Scores that are alike trade "
            "shares freely, so a share is no measure of importance."
        )
        yield Table("Shares in the combined model", caption, ("Score", "Share"), rows, folded=True)

    def further_blocks(self) -> Blocks:
        yield from self.views.blocks()
        yield from self._shares()
        if len(self.performance) > 1:
            caption = sentences("Lines are 95% intervals.", self.meaning_of_dots, self.differences())
            yield Plot("methods", "The scores compared", caption, self.performance_figure)
        yield from self._weights()
        yield from self._learning_curve()

    @classmethod
    def methods_text(cls, sections: Sequence[Self]) -> str:
        results = [section.result for section in sections]
        first = results[0]
        methods = list(first.by_method.index)
        fractions = [result.summary["signal_fraction"] for result in results]
        fractions = [fraction for fraction in fractions if fraction is not None]
        return sentences(
            f"Polyvertex scores (Zhao et al.) over {phrases.count_of(results, 'n_features')}",
            f"{phrases.elements(first)} were assessed {cross_validation_text(sections)}",
            phrases.adjustment(first, "the features and the target, as estimated in each fold's training rows"),
            phrases.covariate_model(results),
            f"We fitted {joined(map(in_prose, methods))}.",
            *descriptions(methods),
            first.view_names
            and methods != [COMBINED]
            and "The linear scores used all the views' features side by side.",
            sections[0].views.methods_sentence(),
            fractions and f"In all rows, the share of variance that is signal was {span(fractions, '.2g')}.",
            len(methods) > 1 and f"The headline method, fixed beforehand, was {in_prose(first.headline)}.",
            "For r, each fold's scores were standardised by its training scores before pooling; R² is 1 − SSE/SST.",
            sections[0].site_metrics(),
            inference_text(sections, version_0_3.pvs_inference),
            "Final weights were fitted to all rows and converted to activation patterns (Haufe et al. 2014).",
            reliability.methods_sentence(first),
        )
