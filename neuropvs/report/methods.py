"""The methods of a run, written from its saved settings."""

from collections.abc import Sequence

from neuropvs.report import phrases
from neuropvs.report.section import Section
from neuropvs.report.views import each_view
from neuropvs.report.words import joined, sentences, span
from neuropvs.results import Result
from neuropvs.results.analyses import RESULT_CLASSES


def _what_was_analysed(result: Result) -> str:
    """Such as "brain maps (task nback and space fsaverage5)"."""
    cohort = result.cohort
    if result.is_from_table:
        kind = "regional values"
    elif phrases.are_edges(result):
        kind = "connectivity matrices"
    elif cohort["masks"]:
        kind = "masks"
    else:
        kind = "brain maps"
    contrast = result.options.get("contrast") or ""  # Version 0.3 saved text, and later ones a list.
    labels = {
        "task": result.options.get("task"),
        "contrast": contrast if isinstance(contrast, str) else joined(contrast),
        "statistic": cohort["statistic"],
        "space": cohort["mesh"] or cohort["space"],
    }
    chosen = [f"{name} {value}" for name, value in labels.items() if value]
    return f"{kind} ({joined(chosen)})" if chosen else kind


def _views_in_words(results: Sequence[Result]) -> str:
    """What each view held, how it was prepared, and what became of those who lacked one."""
    first = results[0]
    texts = []
    for view in first.view_names:
        of_view = first.of_view(view)
        n_participants = span(result.of_view(view).cohort["n_participants"] for result in results)
        texts.append(f"The view {view} was {_what_was_analysed(of_view)} of {n_participants} participants,")
        texts.append(f"with {of_view.cohort['layout']}.")
        texts.append(_preparation(of_view))
    n_complete = span(result.cohort["n_with_every_view"] for result in results)
    some_lack_a_view = any(result.cohort["n_with_every_view"] < result.cohort["n"] for result in results)
    return sentences(
        *texts,
        "Views were joined by participant and visit.",
        some_lack_a_view
        and f"{n_complete} rows had every view, and the others were kept with the views that they had.",
    )


def _participants(results: Sequence[Result]) -> str:
    first = results[0]
    options = first.options
    n_participants = span(result.cohort["n_participants"] for result in results)
    n_rows = span(result.cohort["n"] for result in results)
    has_visits = any(result.cohort["n"] > result.cohort["n_participants"] for result in results)
    atlases = phrases.atlases(first)
    if first.view_names:
        subject = f"{len(first.view_names)} views ({joined(first.view_names)})"
        content = _views_in_words(results)
    else:
        subject = _what_was_analysed(first)
        content = f"The data held {first.cohort['layout']}."
    return sentences(
        f"We analysed {subject} of {n_participants} participants with neuropvs",
        f"{first.record['version']} (seed {options['seed']}).",
        content,
        first.is_from_table and atlases and f"They included regions of {atlases}.",
        options.get("where") and f"Only rows with {joined(options['where'])} were included.",
        has_visits and f"Each of their {n_rows} {phrases.row_noun(results[0])}s was a row.",
    )


def _targets(sections: Sequence[Section]) -> str:
    results = [section.result for section in sections if section.has_target]
    targets = list(dict.fromkeys(result.target for result in results))
    if not targets:
        return ""
    has_factor = results[0].options.get("factor_model") and "g" in targets
    is_predicted = any(section.learns_from_training_rows for section in sections)
    return sentences(
        len(targets) == 1 and f"The target was {targets[0]}.",
        len(targets) > 1 and f"The targets were {joined(targets)}. No correction was made for the number of targets.",
        any(result.summary.get("levels") for result in results) and "A target with two values was coded 0 and 1.",
        has_factor and "g was the regression score of a confirmatory factor model fitted by maximum likelihood.",
        has_factor and is_predicted and "For prediction, that model was fitted to training rows only.",
    )


def _choice_of_features(result: Result) -> str:
    are_blurred_masks = any(
        view.cohort["masks"] and (view.options.get("smooth") or view.options.get("resample"))
        for view in each_view(result)
    )
    return sentences(
        "A feature was kept if 90% of rows had it and at least five differed from its commonest value, and "
        "remaining gaps were filled with its mean.",
        result.view_names and "That was judged in each view, among the rows that had it.",
        are_blurred_masks and "Values under a fifth of a typical map's peak did not count as differing.",
    )


def _preparation(result: Result) -> str:
    """What was done to the maps of one view."""
    options = result.options
    cohort = result.cohort
    return sentences(
        cohort.get("sides_assumed") and "The files had no orientation, so their first axis was taken to run leftwards.",
        options.get("sides") and f"In files with no orientation, the first axis was taken to run {options['sides']}.",
        options.get("mask") and "The maps were restricted to a mask.",
        options.get("smooth") and f"They were smoothed at {options['smooth']:g} mm FWHM.",
        options.get("resample") and f"Surfaces were resampled to {options['resample']}.",
        cohort["zeros"] == "missing" and "Exact zeros were taken as missing.",
    )


def methods_text(results: Sequence[Result]) -> list[str]:
    """For the results of one run: a paragraph on the data, and one on each analysis."""
    sections = [result.section() for result in results]
    first = results[0]
    about_the_data = sentences(
        _participants(results),
        _targets(sections),
        not first.view_names and _preparation(first),
        sections[0].chooses_features and _choice_of_features(first),
    )
    paragraphs = [about_the_data]
    for result_class in RESULT_CLASSES.values():
        of_analysis = [section for section in sections if isinstance(section.result, result_class)]
        if of_analysis:
            paragraphs.append(of_analysis[0].methods_text(of_analysis))
    return paragraphs
