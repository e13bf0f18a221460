"""Who was included, who was not, and which maps deserve a look."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neuropvs.errors import listing
from neuropvs.report import style
from neuropvs.report.blocks import Blocks, Plot, Table
from neuropvs.report.phrases import row_noun
from neuropvs.report.views import each_view, named_by_view
from neuropvs.report.words import counted, joined, number, sentences, size
from neuropvs.results import Result
from neuropvs.runtime.files import fingerprint

MOST_FLAGGED = 20
MOST_SEXES = 5


def same_participants(results: Sequence[Result]) -> list[list[Result]]:
    """Group the results that rest on the same maps of the same people."""
    groups = defaultdict(list)
    for result in results:
        included = result.table_or_empty("included").filter(["participant_id", "scale"])
        exclusions = result.table_or_empty("exclusions")
        tables = [table for table in (included, exclusions) if len(table)]
        hashes = [pd.util.hash_pandas_object(table, categorize=False).sum() for table in tables]
        groups[fingerprint(result.cohort, hashes)].append(result)
    return list(groups.values())


def _by_sex(included: pd.DataFrame, has_visits: bool) -> str:
    if "sex" not in included:
        return ""
    counts = included["sex"].fillna("unknown").value_counts()
    if not 0 < len(counts) <= MOST_SEXES:
        return ""
    levels = joined(f"{level} (n = {count:,})" for level, count in counts.items())
    return f"Visits by sex: {levels}." if has_visits else f"By sex: {levels}."


def _description(result: Result) -> str:
    cohort = result.cohort
    included = result.table_or_empty("included")
    has_visits = cohort["n"] > cohort["n_participants"]
    who = counted(cohort["n_participants"], "participant")
    if has_visits:
        who += f" with {cohort['n']:,} {row_noun(result)}s"
    if cohort["family_column"]:
        who += f" in {counted(cohort['n_families'], 'family', 'families')}"
    if "site" in included:
        who += f" at {counted(included['site'].nunique(), 'site')}"
    n_excluded = len(result.table_or_empty("exclusions"))
    return sentences(
        f"{who} were included.",
        f"{counted(n_excluded, 'was', 'were')} excluded." if n_excluded else "Nobody was excluded.",
        _by_sex(included, has_visits),
        f"The data hold {cohort['layout']}.",
    )


def _exclusions_table(exclusions: pd.DataFrame) -> Table:
    kinds = exclusions["reason"].str.partition(":")[0]  # What follows may differ for each person.
    commonest_first = sorted(exclusions.groupby(kinds), key=lambda group: -len(group[1]))
    rows = []
    for kind, excluded in commonest_first:
        reasons = excluded["reason"].unique()
        reason = reasons[0] if len(reasons) == 1 else str(kind)
        rows.append((reason, f"{len(excluded):,}", listing(excluded["participant_id"].unique(), 5)))
    return Table("Exclusions", "exclusions.tsv lists them all.", ("Reason", "Count", "Who"), rows)


def _is_flagged(included: pd.DataFrame) -> np.ndarray:
    return (included["flag"].fillna("") != "").to_numpy()


def map_checks(included: pd.DataFrame) -> Figure:
    """Each map's coverage and scale, in the order of included.tsv."""
    figure, (coverage_axes, scale_axes) = style.panels(2, height=1.4, gap=0.85)
    is_flagged = _is_flagged(included)
    row_numbers = np.arange(1, len(included) + 1)
    coverage = 100 * included["coverage"]
    for axes, title, values in (
        (coverage_axes, "Coverage (%)", coverage),
        (scale_axes, "Scale (mean size of non-zero values)", included["scale"]),
    ):
        style.cloud(axes, row_numbers[~is_flagged], values[~is_flagged])
        are_many = is_flagged.sum() > style.MOST_VECTOR_POINTS
        axes.plot(row_numbers[is_flagged], values[is_flagged], "x", color=style.RED, rasterized=are_many)
        axes.set(xlabel="Row of included.tsv", title=title)
    coverage_axes.set_ylim(min(90, coverage.min() - 2), 101)
    return figure


def participant_blocks(result: Result) -> Blocks:
    yield _description(result)
    exclusions = result.table_or_empty("exclusions")
    if not exclusions.empty:
        yield _exclusions_table(exclusions)

    if result.view_names:
        yield _views_table(result)
    for of_view in each_view(result):
        yield from named_by_view(of_view, _check_blocks(of_view))


def _views_table(result: Result) -> Table:
    rows = []
    for view in each_view(result):
        n_rows = view.cohort["n"]
        rows.append((view.view, view.cohort["layout"], f"{n_rows:,}", f"{result.cohort['n'] - n_rows:,}"))
    caption = (
        f"{result.cohort['n_with_every_view']:,} have every view. The column views of included.tsv says who has what."
    )
    return Table("Who has each view", caption, ("View", "Data", "Have it", "Lack it"), rows)


def _check_blocks(result: Result) -> Blocks:
    included = result.table_or_empty("included")
    if included.empty or "scale" not in included:
        return
    flagged = included[_is_flagged(included)]
    caption = sentences(
        "Coverage is the share of the analysed features that a participant has.",
        f"The median is {number(included['coverage'].median(), '.1%')}",
        f"and the lowest {number(included['coverage'].min(), '.1%')}.",
        f"Crosses mark flagged maps ({len(flagged):,}), which were kept." if len(flagged) else "None was flagged.",
    )
    yield Plot("checks", "Coverage and outlying maps", caption, partial(map_checks, included))
    if len(flagged):
        rows = [
            (row["participant_id"], row["flag"], number(row["coverage"], ".0%"), size(row["scale"]))
            for _, row in flagged.head(MOST_FLAGGED).iterrows()
        ]
        caption = f"The column flag of {result.place}/included.tsv marks every such map."
        yield Table("Maps to check", caption, ("Participant", "Why", "Coverage", "Scale"), rows, folded=len(rows) > 5)
