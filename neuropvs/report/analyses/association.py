"""The test of association at each element."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import pandas as pd

from neuropvs.anatomy import region_label
from neuropvs.report import phrases
from neuropvs.report.blocks import Answer, Blocks, Plot, Table
from neuropvs.report.result_maps import Shown, brain_figure
from neuropvs.report.section import MainMap, Section
from neuropvs.report.views import named_by_view
from neuropvs.report.words import ABSENT, counted, joined, number, p_value, sentences
from neuropvs.results import AssociationResult

FEWEST_PERMUTATIONS = 20  # With fewer, no p is below 0.05.
MOST_CLUSTERS = 12
SEPARATE_FAMILIES = "Each view is its own family of tests: no p is corrected for the number of views."
UNITS = {"mm2": "mm²", "mm3": "mm³"}
# Both maps of t reach their largest value, so that they share a scale.
UNTHRESHOLDED = Shown("association", "tStudentised", "Studentised t, unthresholded", has_full_range=True)


def _peak_cells(cluster: pd.Series) -> list[str]:
    region = region_label(cluster["region"]) if pd.notna(cluster["region"]) else ABSENT
    return [region, number(cluster["peak_t"]), p_value(cluster["peak_p"])]


def _place_cells(cluster: pd.Series) -> list[str]:
    unit = UNITS.get(cluster["extent_unit"], cluster["extent_unit"])
    coordinates = ", ".join(number(cluster[axis], ".0f") for axis in "xyz") if pd.notna(cluster["x"]) else ABSENT
    return [f"{number(cluster['extent'], ',.0f')} {unit}", coordinates]


class AssociationSection(Section[AssociationResult]):
    title = "Association"

    def _answer_of_views(self) -> Answer:
        answers = {section.result.view: section.answer() for section in self.by_view}
        with_finding = [view for view, answer in answers.items() if answer.found]
        verdict = "No detectable association."
        if with_finding:
            verdict = f"The brain data are associated with {self.result.target} in {joined(with_finding)}."
        details = [f"In {view}: {answer.detail}" for view, answer in answers.items()]
        return Answer(bool(with_finding), verdict, sentences(*details, SEPARATE_FAMILIES))

    def answer(self) -> Answer:
        result = self.result
        if result.view_names:
            return self._answer_of_views()
        summary = result.summary
        n_significant = summary["n_significant"]
        n_permutations = summary["permutations"]
        criterion = f"{summary['correction']} p < 0.05"
        tested = f"{summary['n_features']:,} {phrases.elements(result)}"
        if n_significant:
            verdict = f"The brain data are associated with {result.target}."
            verb = "has" if n_significant == 1 else "have"
            in_clusters = "" if result.is_from_table else f", in {counted(summary['n_clusters'], 'cluster')}"
            finding = f"{n_significant:,} of {tested} {verb} {criterion}{in_clusters}."
        else:
            verdict = "No detectable association."
            finding = f"None of the {tested} has {criterion}."
        detail = sentences(
            finding,
            result.view and f"It was tested in {counted(result.cohort['n_participants'], 'participant')}.",
            0 < n_permutations < FEWEST_PERMUTATIONS and f"With {counted(n_permutations, 'permutation')}, none can.",
            result.covariates and f"This allows for {joined(result.covariates)}.",
        )
        return Answer(bool(n_significant), verdict, detail)

    def main_map(self) -> MainMap:
        summary = self.result.summary
        if not summary["n_significant"]:
            return MainMap(UNTHRESHOLDED, is_finding=False)
        title = f"Studentised t where the {summary['correction']} p is below 0.05"
        return MainMap(UNTHRESHOLDED._replace(statistic="tSignificant", title=title, thresholded_from="t"))

    def _maps(self) -> Plot:
        result = self.result
        caption = "Red means higher values with a higher target."
        if levels := result.summary.get("levels"):
            caption = f"Red means higher values in {levels[1]} than in {levels[0]}."
        maps = [UNTHRESHOLDED]
        if result.summary["n_significant"]:
            maps.insert(0, self.main_map().shown)
        else:
            caption += " Nothing survives correction, so the map describes this sample and is no finding."
        if result.summary["global_measure"]:
            measure = result.cohort["global_measure"]
            maps.append(UNTHRESHOLDED._replace(method="unadjusted", title=f"Unthresholded, with {measure} left in"))
            caption += f" The last map does not allow for {measure}, and is not tested."
        return Plot("maps", "Association maps", caption, partial(brain_figure, result, maps), essential=True)

    def _clusters(self, clusters: pd.DataFrame) -> Table:
        caption = sentences(
            len(clusters) > MOST_CLUSTERS and f"clusters.tsv has all {len(clusters):,}.",
            f"t is studentised, and p is {self.result.summary['correction']} corrected.",
        )
        if self.result.is_from_table:
            strongest = clusters.sort_values("peak_t", key=abs, ascending=False).head(MOST_CLUSTERS)
            rows = [_peak_cells(cluster) for _, cluster in strongest.iterrows()]
            return Table("Strongest regions", caption, ("Region", "t", "p"), rows)

        if phrases.are_edges(self.result):
            caption = sentences(caption, "A cluster's edges are joined through shared nodes. It has no p of its own.")
            rows = [
                [*_peak_cells(cluster), f"{cluster['n_elements']:,}", f"{cluster['n_nodes']:,}"]
                for _, cluster in clusters.head(MOST_CLUSTERS).iterrows()
            ]
            return Table("Largest clusters", caption, ("Peak edge", "Peak t", "Peak p", "Edges", "Nodes"), rows)

        has_surfaces = phrases.elements(self.result) != "voxels"
        caption = sentences(
            caption,
            "Clusters describe the significant map, and have no p of their own.",
            has_surfaces and "Surface coordinates are fsaverage's (MNI305).",
        )
        rows = [_peak_cells(cluster) + _place_cells(cluster) for _, cluster in clusters.head(MOST_CLUSTERS).iterrows()]
        return Table("Largest clusters", caption, ("Region at the peak", "Peak t", "Peak p", "Extent", "x, y, z"), rows)

    def blocks(self) -> Blocks:
        for section in self.by_view:
            yield from named_by_view(section.result, section._blocks_of_one_view())

    def _blocks_of_one_view(self) -> Blocks:
        yield self._maps()
        clusters = self.result.table_or_empty("clusters")
        if not clusters.empty:
            yield self._clusters(clusters)

    @classmethod
    def methods_text(cls, sections: Sequence[Self]) -> str:
        results = [section.result for section in sections]
        if not results[0].view_names:
            return cls._text_for_one_view(results)
        texts = []
        for view in results[0].view_names:
            texts.append(f"For the view {view}: {cls._text_for_one_view([result.of_view(view) for result in results])}")
        return sentences("Each view was tested in the rows that had it.", SEPARATE_FAMILIES, *texts)

    @staticmethod
    def _text_for_one_view(results: Sequence[AssociationResult]) -> str:
        first = results[0]
        if n_permutations := first.summary["permutations"]:
            statistic = "|t|"
            is_table_beside_maps = first.view and first.is_from_table
            if first.options["tfce"] and not is_table_beside_maps:
                statistic = "threshold-free cluster enhancement (Smith and Nichols 2009)"
                if phrases.are_edges(first):
                    statistic += ", over edges that share a node,"
            correction = (
                f"Two-sided family-wise p-values came from the maximum {statistic} in "
                f"{counted(n_permutations, 'permutation')} of the residualised target"
                f"{phrases.permutation_rules(results)}, by the Smith procedure (Winkler et al. 2014), and in as many "
                "random flips of sign. The larger of the two p-values was thresholded at 0.05."
            )
        else:
            correction = (
                "Two-sided p-values were thresholded at a false discovery rate of 0.05 (Benjamini and Hochberg 1995)."
            )
        adjusting = f", adjusting for {joined(first.covariates)}" if first.covariates else ""
        atlas = phrases.atlases(first) or (first.options["atlas"] and "a custom atlas")
        return sentences(
            f"Each of {phrases.count_of(results, 'n_features')} {phrases.elements(first)} was regressed on the",
            f"target{adjusting}.",
            phrases.covariate_model(results),
            f"The test statistic was a t studentised over {phrases.independent_units(results)}, which allows for",
            "unequal variances.",
            correction,
            not first.is_from_table and atlas and f"The peaks of clusters were named from {atlas}.",
        )
