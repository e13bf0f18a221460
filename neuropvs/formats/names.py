"""What the names of files, and of the maps inside them, say."""

import re
from fnmatch import fnmatchcase

from neuropvs.errors import DataError, NoMatchError, listing

HEMISPHERE_WORDS = {"l": "L", "lh": "L", "left": "L", "r": "R", "rh": "R", "right": "R"}
_HEMISPHERE = re.compile(r"(?:^|_)hemi-([LR])(?=[_.])|(?:^|[_.])([lr]h)(?=[_.])|(?:^|\.)([LR])(?=\.)")
_FSAVERAGE = {163842: "fsaverage", 40962: "fsaverage6", 10242: "fsaverage5", 2562: "fsaverage4", 642: "fsaverage3"}
_FSLR = {32492: "fsLR32k", 59292: "fsLR59k", 163842: "fsLR164k"}


def entities_of(file_name: str) -> dict[str, str]:
    """BIDS key-value pairs, with `suffix` and `extension`. Words that are no pair stay in the suffix."""
    # A value may hold a dot, as in fwhm-2.5, so the extension starts at the first dot before a letter.
    dot = re.search(r"\.[A-Za-z][^_]*$", file_name)
    cut = dot.start() if dot else len(file_name)
    entities, loose, key = {}, [], ""
    *words, last = file_name[:cut].split("_")
    for place, word in enumerate([*words, last]):
        if pair := re.fullmatch(r"([^-]+)-(.+)", word):
            entities[key := pair[1]] = pair[2]
        elif key.endswith("contrast") and place < len(words):
            entities[key] += f"_{word}"  # BIDS forbids contrast-a_vs_b, but people write it.
        else:
            loose.append(word)
    return entities | {"suffix": "_".join(loose), "extension": file_name[cut:]}


def hemisphere_in(file_name: str) -> str | None:
    """L or R, as BIDS, FreeSurfer or HCP spell it."""
    found = {HEMISPHERE_WORDS["".join(groups).lower()] for groups in _HEMISPHERE.findall(file_name)}
    return found.pop() if len(found) == 1 else None


def mesh_in(file_name: str, n_vertices: int) -> str | None:
    """The name gives the mesh's family and the vertex count its density. Neither is enough alone."""
    fsaverage = re.search(r"fsaverage(?!_?(sym|_LR|LR))", file_name, re.IGNORECASE) is not None
    fslr = re.search(r"fs_?LR", file_name) is not None
    if fsaverage == fslr:
        return None
    return (_FSAVERAGE if fsaverage else _FSLR).get(n_vertices)


def choose_map(names: list[str], wanted: str | None) -> int:
    """Which of a file's maps is meant: by whole name, else by pattern, else by whole words between underscores."""
    shown = listing(repr(name) for name in names)
    if wanted is None:
        if len(names) != 1:
            raise DataError(f"holds {len(names)} maps, not one: {shown}. Choose with --map-name.")
        return 0
    pattern = wanted.replace("{subject}", "*")
    for matches in (
        [name == wanted for name in names],
        [fnmatchcase(name, pattern) for name in names],
        [f"_{wanted}_" in f"_{name}_" for name in names],
    ):
        if sum(matches) == 1:
            return matches.index(True)
        if sum(matches) > 1:
            several = listing(repr(name) for name, match in zip(names, matches, strict=True) if match)
            raise DataError(f"has several maps that match {wanted!r}: {several}. Give more of the name in --map-name.")
    raise NoMatchError(f"has no map called {wanted!r}. Its maps are {shown}.")
