"""How neuropvs 0.3 made its intervals and tested for signal. Later versions save that in words with each result."""

from collections.abc import Sequence

from neuropvs.report import phrases
from neuropvs.report.learners import in_prose
from neuropvs.report.words import counted, sentences
from neuropvs.results import Result

CLEAR_SIGNAL = "Signal was claimed if r exceeded five standard errors."
PVS_TEST_NOTE = "An r over five standard errors is signal. Short of that, only the fixed method is permuted for a p."


def _permutations(result: Result, default: str) -> str:
    """How many the test used, or "" if there was no test."""
    asked = result.options["permutations"]
    if asked is None:
        return f"{default} permutations"
    return counted(asked, "permutation") if asked else ""


def pvs_inference(results: Sequence[Result]) -> str:
    permutations = _permutations(results[0], "up to 199")
    tested = in_prose(results[0].summary["tested_method"])
    return sentences(
        f"Intervals come from 1,000 bootstrap resamples of {phrases.independent_units(results)}. Those of r, R² and "
        "AUC were made symmetric and widened by √2, for the dependence between folds.",
        CLEAR_SIGNAL,
        permutations
        and f"Failing that, a positive r of {tested}, the method fixed beforehand, was studentised and tested at "
        f"p < 0.05 by repeating the cross-validation with {permutations} of the target's "
        f"residuals{phrases.permutation_rules(results)}.",
    )


def regions_inference(results: Sequence[Result]) -> str:
    permutations = _permutations(results[0], "999")
    return sentences(
        f"Intervals come from 5,000 bootstrap resamples of the test {phrases.independent_units(results)}.",
        CLEAR_SIGNAL,
        permutations
        and "Failing that, a positive r was tested at p < 0.05 against the largest studentised r of any algorithm in "
        f"each of {permutations} of the test targets{phrases.permutation_rules(results)}.",
    )


def validation_inference(results: Sequence[Result]) -> str:
    permutations = _permutations(results[0], "999")
    return sentences(
        f"Intervals come from 1,000 bootstrap resamples of {phrases.independent_units(results)}.",
        CLEAR_SIGNAL,
        permutations
        and f"Failing that, a positive r was tested at p < 0.05 in {permutations} of the "
        f"target{phrases.permutation_rules(results)}.",
    )
