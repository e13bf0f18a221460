"""Where each view of a cohort comes from, as the user named it. This module imports nothing slow."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from neuropvs.cohort.keywords import take_options
from neuropvs.cohort.selection import Selection, locate
from neuropvs.errors import NeuropvsError, UsageError, listing

if TYPE_CHECKING:
    import pandas as pd

    from neuropvs.brain import Space
    from neuropvs.cohort.supplied import MapsByID, ViewsByName

ViewSections: TypeAlias = Mapping[str, Mapping[str, object]]  # each view's options, as in a config file

ROW_OPTIONS = ("session", "participant_label", "conditions")
_VIEW_NAME = re.compile(r"\w[\w.+-]{0,59}")
_HOLDS_ENTITY = re.compile(r"(^|_)(hemi|space|cohort|desc|stat)-")


@dataclass(frozen=True, eq=False)
class ViewInput:
    """What it takes to open one view.

    Attributes
    ----------
    root : the folder to search, which also anchors relative paths
    selection : which maps or tables, and what is done to them
    brain : maps by ID, or regional values, in place of those in `root`
    onto, inside : a model's Space and mask. See `Maps`
    """

    root: Path
    selection: Selection
    brain: MapsByID | pd.DataFrame | None = None
    onto: Space | None = None
    inside: Space | None = None

    @property
    def maps_by_id(self) -> MapsByID | None:
        return self.brain if isinstance(self.brain, Mapping) else None

    @property
    def frame(self) -> pd.DataFrame | None:
        return None if isinstance(self.brain, Mapping) else self.brain

    @property
    def are_tables(self) -> bool:
        from neuropvs.cohort.patterns import finds_matrices  # slow to import

        if self.frame is not None or self.selection.region_table:
            return True
        return self.selection.reads_tables and not finds_matrices(self.root, self.selection.maps)


@contextmanager
def naming_view(name: str | None) -> Iterator[None]:
    """Begin any error's message with the view that it is about. None adds nothing, as for a run's only view."""
    try:
        yield
    except NeuropvsError as error:
        if name is not None:
            error.args = (f"The view {name}: {error}",)
        raise


def check_view_names(names: Iterable[object]) -> None:
    """A view's name goes into the names of files, which some disks do not tell apart by case."""
    spellings: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str) or not _VIEW_NAME.fullmatch(name):
            raise UsageError(
                f"{name!r} cannot name a view, since the name goes into file names. Use up to 60 letters, digits, "
                "and . _ + - after the first. A config file's [views.NAME] can give any maps another name."
            )
        if _HOLDS_ENTITY.search(name):
            raise UsageError(f"{name!r} cannot name a view: in the names of files, its end would pass for an entity.")
        if name.casefold() in spellings:
            raise UsageError(f"Two views are named {spellings[name.casefold()]} and {name}. Give each its own name.")
        spellings[name.casefold()] = name


def named_views(
    root: Path, shared: Selection, sections: object, brains: ViewsByName | None = None
) -> dict[str, ViewInput]:
    """The views that are named by `sections` of options, or by the mapping `brains` from Python. There may be none.

    A view's own options come before the `shared` ones.
    """
    sections = _checked_sections(sections)
    if brains is not None:
        strangers = [name for name in sections if name not in brains]
        if strangers:
            raise UsageError(f"There are options for {listing(strangers)}, but the views are {listing(brains)}.")
    names = list(sections if brains is None else brains)
    check_view_names(names)

    views = {}
    for name in names:
        options = dict(sections.get(name, {}))
        with naming_view(name):
            folder = _folder_in(options, root)
            selection = _selection_with(shared, options)
            if brains is None:
                views[name] = ViewInput(folder or root, selection)
                continue
            if folder is not None:
                raise UsageError("Its brain data are passed from Python. Leave out its folder.")
            brain = brains[name]
            if isinstance(brain, str | os.PathLike):
                views[name] = ViewInput(Path(brain), selection)
            else:
                views[name] = ViewInput(root, selection, brain)
    return views


def _checked_sections(sections: object) -> ViewSections:
    if sections is None:
        return {}
    if not isinstance(sections, Mapping) or not all(isinstance(section, Mapping) for section in sections.values()):
        raise UsageError(
            "views takes each view's name with its options: a section such as [views.thickness] in a config file, "
            'or {"thickness": {"maps": ...}} in Python.'
        )
    return sections


def _folder_in(options: dict[str, object], root: Path) -> Path | None:
    """Take the view's own folder out of its options."""
    folder = options.pop("folder", None)
    if folder is None:
        return None
    if not isinstance(folder, str | os.PathLike) or folder == "":
        raise UsageError(f"The option folder takes a path, not {folder!r}.")
    return locate(Path(folder), root)


def _selection_with(shared: Selection, options: Mapping[str, object]) -> Selection:
    known = [option.name for option in fields(Selection) if option.name not in ROW_OPTIONS]
    misplaced = [name for name in options if name not in known]
    if misplaced:
        raise UsageError(
            f"{listing(misplaced)} cannot be set for one view. A view takes folder, {', '.join(known)}. "
            "Other options are for the whole run: in a config file, put them above the views."
        )
    return take_options(Selection, asdict(shared) | dict(options))
