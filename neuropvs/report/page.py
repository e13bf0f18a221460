"""Putting the page together. What it says of each result comes from that result's `section`."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from neuropvs import __version__
from neuropvs.errors import MissingInputError, listing
from neuropvs.formats.provenance import REMEDY, Standing, survey, warn_of_set_apart
from neuropvs.report import style
from neuropvs.report.blocks import Answer, Block, Blocks, NoPictureError, Plot, Table
from neuropvs.report.commands import opening_lines
from neuropvs.report.factor import factor_blocks
from neuropvs.report.gallery import Drawn, Gallery
from neuropvs.report.methods import methods_text
from neuropvs.report.participants import participant_blocks, same_participants
from neuropvs.report.references import cited_in
from neuropvs.report.section import Section
from neuropvs.report.viewer import Viewer, viewers_of
from neuropvs.report.views import each_view, in_view
from neuropvs.report.words import joined, sentences
from neuropvs.results import Result, Results
from neuropvs.results.collection import in_report_order
from neuropvs.results.loading import results_among
from neuropvs.results.names import FIGURES, REPORT
from neuropvs.results.output import write_whole

# Targets after the first get their essential figures, and the others as long as the total is within this count.
MOST_FIGURES = 72


class Element(NamedTuple):
    """A block, ready for the template."""

    kind: str  # "figure", "table", "note" or "skipped"
    content: Drawn | Table | str


class ShownResult(NamedTuple):
    """A result's part of the page, ready for the template."""

    result: Result
    title: str
    anchor: str
    answer: Answer
    elements: list[Element]


class Viewers(NamedTuple):
    frames: list[Viewer]
    caption: str


def _grouped(results: Iterable[Result], key: Callable[[Result], str]) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def _by_target(results: Iterable[Result]) -> dict[str, list[Result]]:
    return _grouped(results, lambda result: result.target)


def _marked(name: str, result: Result) -> str:
    return f"{name}, set apart" if result.objection else name


def _heading(results: Sequence[Result]) -> str:
    """Names some results: "age (pvs and regions), score (pvs)"."""
    names = []
    for target, of_target in _by_target(results).items():
        analyses = [_marked(result.analysis, result) for result in of_target]
        names.append(f"{target} ({joined(analyses)})")
    return listing(names, 20)


def _elements(result: Result, blocks: Blocks, gallery: Gallery, in_full: bool) -> Iterator[Element]:
    skipped_titles = []
    for block in blocks:
        if isinstance(block, str):
            yield Element("note", block)
        elif isinstance(block, Table):
            yield Element("table", block)
        elif in_full or block.essential or gallery.holds(result, block):
            try:
                yield Element("figure", gallery.show(result, block))
            except NoPictureError as reason:
                yield Element("note", f"{block.title}: there is no brain picture. {reason}")
        else:
            skipped_titles.append(block.title)
    if skipped_titles:
        yield Element("skipped", "; ".join(skipped_titles))


def _blocks_of(results: Results) -> dict[Result, list[Block]]:
    """Each result's blocks. A factor model that two current results of one target share is shown once."""
    groups = [*_by_target(results).values(), *([result] for result in results.set_apart)]
    blocks: dict[Result, list[Block]] = {}
    for group in groups:
        for position, result in enumerate(group):
            section = result.section()
            factor = result.table_or_empty("factor_parameters")
            is_repeat = any(factor.equals(other.table_or_empty("factor_parameters")) for other in group[:position])
            blocks[result] = [] if is_repeat else list(factor_blocks(section))
            blocks[result].extend(section.blocks())
    return blocks


def _targets_in_full(blocks: dict[Result, list[Block]]) -> set[str]:
    """The first target, and the next ones for as long as the page stays within `MOST_FIGURES`."""
    n_figures = 0
    n_optional = dict.fromkeys((result.target for result in blocks), 0)
    for result, result_blocks in blocks.items():
        plots = [block for block in result_blocks if isinstance(block, Plot)]
        n_figures += sum(plot.essential for plot in plots)
        n_optional[result.target] += sum(not plot.essential for plot in plots)

    in_full: set[str] = set()
    for target, count in n_optional.items():
        n_figures += count
        if n_figures <= MOST_FIGURES or not in_full:
            in_full.add(target)
    return in_full


def _views_findings_first(result: Result) -> list[Section]:
    def lacks_finding(section: Section) -> bool:
        main_map = section.main_map()
        return main_map is None or not main_map.is_finding

    return sorted(result.section().by_view, key=lacks_finding)


def _viewer(results: Iterable[Result]) -> Viewers:
    """Only the first map with a finding gets one, since a viewer carries megabytes of script."""
    reason = "None of these results has both a map and detectable signal."
    findings_first = sorted(results, key=lambda result: not result.section().answer().found)
    for section in [of_view for result in findings_first for of_view in _views_findings_first(result)]:
        result = section.result
        main_map = section.main_map()
        if main_map is None or not main_map.is_presentable:
            continue
        try:
            frames = viewers_of(result, main_map.shown)
        except NoPictureError as error:
            reason = str(error)
            continue
        caption = sentences(
            f"{result.target}: {in_view(main_map.shown.title, result)}.",
            not main_map.is_finding and main_map.caveat,
        )
        return Viewers(frames, caption)
    return Viewers([], f"There is no map to rotate or slice. {reason}")


def _commands(results: Sequence[Result], gallery: Gallery) -> Iterator[tuple[str, list[str]]]:
    """A title and shell lines for each result's main map."""
    for result in [of_view for whole in results for of_view in each_view(whole)]:
        main_map = result.section().main_map()
        if main_map is None or not result.contents.map_files(main_map.shown.key):
            continue
        try:
            lines = opening_lines(result, main_map.shown, gallery)
        except NoPictureError:
            continue  # The figure's place already says that the file cannot be read.
        yield _marked(f"{result.target}: {in_view(main_map.shown.title, result)}", result), lines


def _content(results: Results, gallery: Gallery, *, every_figure: bool, is_in_output: bool) -> dict[str, object]:
    """What the template shows. This draws the figures."""
    all_results = in_report_order([*results, *results.set_apart])
    blocks = _blocks_of(results)
    in_full = set(_by_target(all_results)) if every_figure else _targets_in_full(blocks)

    shown = {}
    for number, result in enumerate(all_results, start=1):
        section = result.section()
        elements = list(_elements(result, blocks[result], gallery, result.target in in_full))
        shown[result] = ShownResult(result, section.title, f"result-{number}", section.answer(), elements)

    cohorts = []
    for group in same_participants(all_results):
        first = group[0]
        elements = list(_elements(first, participant_blocks(first), gallery, first.target in in_full))
        cohorts.append((_heading(group), elements))

    runs = _grouped(all_results, lambda result: result.record["run"]).values()
    methods = [(_heading(run), methods_text(run)) for run in runs]
    all_methods = " ".join(paragraph for _, paragraphs in methods for paragraph in paragraphs)

    return {
        "version": __version__,
        "simulated": any(result.cohort.get("simulated") for result in all_results),
        "subject": listing(results.targets or _by_target(all_results), 4),
        "targets": {target: [shown[result] for result in group] for target, group in _by_target(results).items()},
        "set_apart": [shown[result] for result in results.set_apart],
        "cohorts": cohorts,
        "viewer": _viewer(results),
        "methods": methods,
        "references": cited_in(all_methods),
        "commands": list(_commands(all_results, gallery)) if is_in_output else [],
    }


def write_page(
    results: Results,
    page: Path,
    *,
    figures: Path | None = None,
    every_figure: bool = False,
    standings: Sequence[Standing] | None = None,
) -> None:
    """Write the report of some results.

    `figures` is the folder beside the page in which each figure is also saved, if any. `standings` are given when the
    page lies in the results' OUTPUT. It then names those there that cannot be read, and says how to open the maps.
    """
    templates = Environment(
        loader=PackageLoader("neuropvs.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    is_in_output = standings is not None
    with TemporaryDirectory() if figures is None else nullcontext(figures) as figures_folder:
        gallery = Gallery(Path(figures_folder))
        with style.in_style():
            content = _content(results, gallery, every_figure=every_figure, is_in_output=is_in_output)
        text = templates.get_template("report.html.jinja").render(
            content,
            unreadable=[standing for standing in standings or () if not standing.is_readable],
            remedy=REMEDY,
            has_figure_files=figures is not None,
            is_in_output=is_in_output,
        )
        write_whole(page, text)
        gallery.close()


def remove_figures(output: Path) -> None:
    """Remove the figures that a report saved, and none of the user's."""
    Gallery(output / FIGURES).close()


def write_report(output_folder: str | os.PathLike[str], every_figure: bool = False) -> Path:
    """Write report.html and figures/ from the results that are saved in an output folder.

    The page covers every run that wrote there, including those of neuropvs 0.3. A figure is drawn again only if its
    result has changed.

    Parameters
    ----------
    output_folder : str or path-like
        The OUTPUT of one or more group runs.
    every_figure : bool, default False
        With many targets, the later ones get only their main figures unless this is set.

    Returns
    -------
    pathlib.Path
        The page.

    Raises
    ------
    FileNotFoundError
        If the folder holds no finished group results.

    See Also
    --------
    neuropvs.Results.report : Write the page anywhere, from results that need not be saved.
    """
    output = Path(output_folder)
    standings = survey(output)
    warn_of_set_apart(standings)
    results = results_among(standings, output)
    if not results and not results.set_apart:
        raise MissingInputError(f"{output} holds no finished group results to report. Run the group level first.")
    page = output / REPORT
    write_page(results, page, figures=output / FIGURES, every_figure=every_figure, standings=standings)
    return page
