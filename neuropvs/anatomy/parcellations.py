"""FreeSurfer's cortical parcellations: what they are called, and which one a list of regions comes from."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from neuropvs.anatomy.regions import regions_of


class Parcellation(NamedTuple):
    """A division of the cortex: its name in words, the bundled atlas with regions of its names, and its regions."""

    title: str
    atlas: str
    regions: tuple[str, ...]

    @property
    def is_bundled(self) -> bool:
        """Whether the bundled atlas is this very parcellation, and does not only share its names."""
        return self.regions == regions_of(self.atlas)


# DKT keeps Desikan-Killiany's names, but shares these regions out among their neighbours and moves other borders.
_NOT_IN_DKT = ("bankssts", "frontalpole", "temporalpole")
_INSULAE = {"lh_insula", "rh_insula"}

DESTRIEUX = Parcellation(title="Destrieux", atlas="destrieux", regions=regions_of("destrieux"))
DESIKAN = Parcellation(title="Desikan-Killiany", atlas="desikan", regions=regions_of("desikan"))
DKT = Parcellation(
    title="Desikan-Killiany-Tourville",
    atlas="desikan",
    regions=tuple(name for name in DESIKAN.regions if not name.endswith(_NOT_IN_DKT)),
)
DEFAULT_ATLAS = DESTRIEUX.atlas

_PARCELLATION_OF_SPELLING = {
    **dict.fromkeys(("destrieux", "destrieux2009", "a2009s", "aparca2009s"), DESTRIEUX),
    **dict.fromkeys(("desikan", "desikankilliany", "dk", "dk40", "dk68", "aparc"), DESIKAN),
    **dict.fromkeys(("dkt", "dkt31", "dkt40", "dktatlas", "aparcdktatlas", "desikankillianytourville"), DKT),
}


def parcellation_named(name: str) -> Parcellation | None:
    """Look a parcellation up, in any letter case and with any separators. FreeSurfer's `+aseg` may follow."""
    spelling = re.sub(r"[-–_.+\s]", "", name.lower())
    return _PARCELLATION_OF_SPELLING.get(spelling.removesuffix("aseg"))


def parcellations_of(names: Iterable[str]) -> list[Parcellation]:
    """List the parcellations that have any of these regions, the one with the most first.

    Give every region of the table or atlas, analysed or not: DKT is known by what it lacks.
    """
    regions = set(names)
    # Atlases of lobes have insulae too, so among other names they alone are no sign of Desikan-Killiany.
    has_other_regions = bool(regions - _INSULAE)
    if has_other_regions and regions.intersection(DESIKAN.regions) <= _INSULAE:
        regions -= _INSULAE

    candidates = [DESTRIEUX, DKT if _is_dkt(regions) else DESIKAN]
    n_shared = {candidate: len(regions.intersection(candidate.regions)) for candidate in candidates}
    matching = [candidate for candidate in candidates if n_shared[candidate] > 0]
    return sorted(matching, key=lambda parcellation: -n_shared[parcellation])


def _is_dkt(regions: set[str]) -> bool:
    """Whether each hemisphere that is there has DKT's 31 regions, and none of Desikan-Killiany's other three."""
    desikan_regions = regions.intersection(DESIKAN.regions)
    hemisphere_prefixes = tuple({name[: len("lh_")] for name in desikan_regions})
    dkt_regions = {name for name in DKT.regions if name.startswith(hemisphere_prefixes)}
    return desikan_regions == dkt_regions
