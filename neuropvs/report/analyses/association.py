"""The test of association at each element."""

from collections import defaultdict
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
WITHIN_PEOPLE = ("paired t", "within-person F")
SEPARATE_FAMILIES = "Each view is its own family of tests: no p is corrected for the number of views."
UNITS = {"mm2": "mm²", "mm3": "mm³"}
OVERLAP = Shown("association", "overlap", "Number of lesions", is_signed=False, has_full_range=True)
MOST_CONTRASTS_DRAWN = 4


def _test(result: AssociationResult) -> str:
    """Its name in `Association`. Version 0.3 had only the t test."""
    return str(result.summary.get("test", "t"))


def _symbol(result: AssociationResult) -> str:
    return "F" if _test(result).endswith("F") else "t"


def _direction(result: AssociationResult) -> str:
    if "direction" in result.summary:
        return str(result.summary["direction"]).replace("Positive values mean", "Red means")
    if levels := result.summary.get("levels"):
        return f"Red means higher values in {levels[1]} than in {levels[0]}."
    return "Red means higher values with a higher target."


def _peak_cells(cluster: pd.Series) -> list[str]:
    region = region_label(cluster["region"]) if pd.notna(cluster["region"]) else ABSENT
    peak = cluster["peak_f"] if "peak_f" in cluster else cluster["peak_t"]
    return [region, number(peak), p_value(cluster["peak_p"])]


def _place_cells(cluster: pd.Series) -> list[str]:
    unit = UNITS.get(cluster["extent_unit"], cluster["extent_unit"])
    coordinates = ", ".join(number(cluster[axis], ".0f") for axis in "xyz") if pd.notna(cluster["x"]) else ABSENT
    return [f"{number(cluster['extent'], ',.0f')} {unit}", coordinates]


class AssociationSection(Section[AssociationResult]):
    title = "Association"

    @property
    def _claim(self) -> str:
        """What a finding means, with no full stop."""
        result = self.result
        if moderator := result.options.get("moderator"):
            return f"The association of the brain data with {result.target} depends on {moderator}"
        if not result.options["target"]:
            return "The mean of the brain data differs from zero"
        return f"The brain data are associated with {result.target}"

    @property
    def _no_finding(self) -> str:
        if self.result.options.get("moderator"):
            return "No detectable interaction."
        if not self.result.options["target"]:
            return "No detectable difference from zero."
        return "No detectable association."

    @property
    def _unthresholded(self) -> Shown:
        """Both maps of t reach their largest value, so that they share a scale. The peak of F would pale the rest."""
        symbol = _symbol(self.result)
        is_t = symbol == "t"
        title = f"Studentised {symbol}, unthresholded"
        return Shown("association", f"{symbol.lower()}Studentised", title, is_signed=is_t, has_full_range=is_t)

    def _answer_of_views(self) -> Answer:
        answers = {section.result.view: section.answer() for section in self.by_view}
        with_finding = [view for view, answer in answers.items() if answer.found]
        verdict = self._no_finding
        if with_finding:
            verdict = f"{self._claim} in {joined(with_finding)}."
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
            verdict = f"{self._claim}."
            verb = "has" if n_significant == 1 else "have"
            in_clusters = "" if result.is_from_table else f", in {counted(summary['n_clusters'], 'cluster')}"
            finding = f"{n_significant:,} of {tested} {verb} {criterion}{in_clusters}."
        else:
            verdict = self._no_finding
            finding = f"None of the {tested} has {criterion}."
        detail = sentences(
            finding,
            "test_title" in summary and f"This is the {summary['test_title']}.",
            result.view and f"It was tested in {counted(result.cohort['n_participants'], 'participant')}.",
            0 < n_permutations < FEWEST_PERMUTATIONS and f"With {counted(n_permutations, 'permutation')}, none can.",
            result.covariates and f"This allows for {joined(result.covariates)}.",
        )
        return Answer(bool(n_significant), verdict, detail)

    def main_map(self) -> MainMap:
        summary = self.result.summary
        if not summary["n_significant"]:
            return MainMap(self._unthresholded, is_finding=False)
        symbol = _symbol(self.result)
        title = f"Studentised {symbol} where the {summary['correction']} p is below 0.05"
        letter = symbol.lower()
        return MainMap(
            self._unthresholded._replace(statistic=f"{letter}Significant", title=title, thresholded_from=letter)
        )

    def _maps(self) -> Plot:
        result = self.result
        caption = _direction(result)
        maps = [self._unthresholded]
        if result.summary["n_significant"]:
            maps.insert(0, self.main_map().shown)
        else:
            caption += " Nothing survives correction, so the map describes this sample and is no finding."
        if result.summary["global_measure"]:
            measure = result.cohort["global_measure"]
            title = f"Unthresholded, with {measure} left in"
            maps.append(self._unthresholded._replace(method="unadjusted", title=title))
            caption += f" The last map does not allow for {measure}, and is not tested."
        return Plot("maps", "Association maps", caption, partial(brain_figure, result, maps), essential=True)

    def _contrasts(self) -> Plot:
        """The directions behind an F."""
        contrasts = self.result.summary["contrasts"]
        maps = []
        for place, contrast in enumerate(contrasts[:MOST_CONTRASTS_DRAWN], start=1):
            maps.append(Shown("association", f"beta{place}", f"Red: {contrast.removeprefix('the brain data are ')}"))
        caption = sentences(
            "Each contrast's beta, in the units of the brain data. F tests them together, and none is tested alone.",
            len(contrasts) > len(maps) and f"The files have all {len(contrasts)}.",
        )
        return Plot("contrasts", "Contrasts", caption, partial(brain_figure, self.result, maps))

    def _overlap(self) -> Plot:
        caption = "How many of the masks have a lesion at each place. Where few do, a real effect cannot be detected."
        return Plot("overlap", "Lesion overlap", caption, partial(brain_figure, self.result, [OVERLAP]), essential=True)

    def _clusters(self, clusters: pd.DataFrame) -> Table:
        symbol = _symbol(self.result)
        peak = f"Peak {symbol}"
        caption = sentences(
            len(clusters) > MOST_CLUSTERS and f"clusters.tsv has all {len(clusters):,}.",
            f"{symbol} is studentised, and p is {self.result.summary['correction']} corrected.",
        )
        if self.result.is_from_table:
            strongest = clusters.sort_values(f"peak_{symbol.lower()}", key=abs, ascending=False).head(MOST_CLUSTERS)
            rows = [_peak_cells(cluster) for _, cluster in strongest.iterrows()]
            return Table("Strongest regions", caption, ("Region", symbol, "p"), rows)

        if phrases.are_edges(self.result):
            caption = sentences(caption, "A cluster's edges are joined through shared nodes. It has no p of its own.")
            rows = [
                [*_peak_cells(cluster), f"{cluster['n_elements']:,}", f"{cluster['n_nodes']:,}"]
                for _, cluster in clusters.head(MOST_CLUSTERS).iterrows()
            ]
            return Table("Largest clusters", caption, ("Peak edge", peak, "Peak p", "Edges", "Nodes"), rows)

        has_surfaces = phrases.elements(self.result) != "voxels"
        caption = sentences(
            caption,
            "Clusters describe the significant map, and have no p of their own.",
            has_surfaces and "Surface coordinates are fsaverage's (MNI305).",
        )
        rows = [_peak_cells(cluster) + _place_cells(cluster) for _, cluster in clusters.head(MOST_CLUSTERS).iterrows()]
        return Table("Largest clusters", caption, ("Region at the peak", peak, "Peak p", "Extent", "x, y, z"), rows)

    def blocks(self) -> Blocks:
        for section in self.by_view:
            yield from named_by_view(section.result, section._blocks_of_one_view())

    def _blocks_of_one_view(self) -> Blocks:
        yield self._maps()
        clusters = self.result.table_or_empty("clusters")
        if not clusters.empty:
            yield self._clusters(clusters)
        if _symbol(self.result) == "F":
            yield self._contrasts()
        if self.result.summary.get("has_overlap"):
            yield self._overlap()

    @classmethod
    def methods_text(cls, sections: Sequence[Self]) -> str:
        results = [section.result for section in sections]
        if not results[0].view_names:
            return cls._text_for_one_view(results)
        texts = []
        for view in results[0].view_names:
            texts.append(f"For the view {view}: {cls._text_for_one_view([result.of_view(view) for result in results])}")
        return sentences("Each view was tested in the rows that had it.", SEPARATE_FAMILIES, *texts)

    @classmethod
    def _text_for_one_view(cls, results: Sequence[AssociationResult]) -> str:
        """Targets that had different tests are described apart."""
        by_test = defaultdict(list)
        for result in results:
            by_test[_test(result)].append(result)
        if len(by_test) == 1:
            return _text_for_one_test(results)
        texts = []
        for alike in by_test.values():
            texts.append(f"For {joined([result.target for result in alike])}: {_text_for_one_test(alike)}")
        return sentences(*texts)


def _model_text(results: Sequence[AssociationResult]) -> str:
    first = results[0]
    features = f"{phrases.count_of(results, 'n_features')} {phrases.elements(first)}"
    adjusting = f", adjusting for {joined(first.covariates)}" if first.covariates else ""
    if _test(first) == "one-sample t":
        return f"The mean of each of {features} was tested against zero{adjusting}."
    moderator = first.options.get("moderator")
    may_curve = first.options.get("covariate_model") == "flexible"
    ordinal = [result.target for result in results if "the trend over" in result.summary.get("test_title", "")]
    return sentences(
        f"Each of {features} was regressed on the target{adjusting}.",
        ordinal and f"The classes of {joined(ordinal)} were coded by their rank, to test for a trend.",
        _test(first) in WITHIN_PEOPLE
        and "Each person had an intercept at each visit, so that the test was within people.",
        moderator
        and f"What was tested was the target's product with {moderator}, with both main effects in the model.",
        moderator and may_curve and "A continuous main effect had a square and a natural spline.",
    )


def _correction_text(results: Sequence[AssociationResult]) -> str:
    first = results[0]
    is_t = _symbol(first) == "t"
    n_permutations = first.summary["permutations"]
    if not n_permutations:
        p_values = "Two-sided p-values" if is_t else "P-values"
        return f"{p_values} were thresholded at a false discovery rate of 0.05 (Benjamini and Hochberg 1995)."

    statistic = "|t|" if is_t else "F"
    is_table_beside_maps = first.view and first.is_from_table
    if first.options["tfce"] and not is_table_beside_maps:
        statistic = "threshold-free cluster enhancement (Smith and Nichols 2009)"
        if not is_t:
            statistic += " of the root of F"
        if phrases.are_edges(first):
            statistic += ", over edges that share a node,"
    p_values = "Two-sided family-wise p-values" if is_t else "Family-wise p-values"
    source = f"{p_values} came from the maximum {statistic} in"
    if _test(first) == "one-sample t":
        return f"{source} {n_permutations:,} random flips of sign (Winkler et al. 2014), and were thresholded at 0.05."
    rules = " within people" if _test(first) in WITHIN_PEOPLE else phrases.permutation_rules(results)
    return (
        f"{source} {counted(n_permutations, 'permutation')} of the residualised target{rules}, by the Smith procedure "
        "(Winkler et al. 2014), and in as many random flips of sign. The larger of the two p-values was thresholded "
        "at 0.05."
    )


def _text_for_one_test(results: Sequence[AssociationResult]) -> str:
    first = results[0]
    atlas = phrases.atlases(first) or (first.options["atlas"] and "a custom atlas")
    article = "an" if _test(first) == "F" else "a"
    return sentences(
        _model_text(results),
        phrases.covariate_model(results),
        f"The test statistic was {article} {_test(first)} studentised over {phrases.independent_units(results)}, which",
        "allows for unequal variances.",
        _correction_text(results),
        not first.is_from_table and atlas and f"The peaks of clusters were named from {atlas}.",
    )
