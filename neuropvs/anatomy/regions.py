"""The regions of the bundled atlases, and how tables spell them."""

import csv
import re

from neuropvs.anatomy.bundled_files import BUNDLED_FOLDER

_LINES = (BUNDLED_FOLDER / "regions.tsv").read_text().splitlines()
_ROWS = list(csv.DictReader(_LINES, delimiter="\t"))


def regions_of(atlas: str) -> tuple[str, ...]:
    """List the regions of `destrieux`, `desikan` or `aseg`, in FreeSurfer's order."""
    return tuple(row["name"] for row in _ROWS if row["atlas"] == atlas)


REGION_IDS = {row["name"]: int(row["id"]) for row in _ROWS}
BUNDLED_REGIONS = tuple(REGION_IDS)
SUBCORTICAL_REGIONS = regions_of("aseg")
REGION_NAMES = regions_of("destrieux") + SUBCORTICAL_REGIONS  # those of the default atlas
SUBCORTICAL_IDS = {row["structure"]: int(row["id"]) for row in _ROWS if row["atlas"] == "aseg"}  # by CIFTI's name
_CORTICAL_REGIONS = frozenset(BUNDLED_REGIONS) - frozenset(SUBCORTICAL_REGIONS)

# What aparcstats2table and asegstats2table can be asked for with --meas.
_MEASURE = re.compile(r"_(thickness|thicknessstd|thickness_t1|area|volume|meancurv|gauscurv|foldind|curvind|mean|std)$")
_ENIGMA_STRUCTURES = {
    "thal": "Thalamus",
    "caud": "Caudate",
    "put": "Putamen",
    "pal": "Pallidum",
    "hippo": "Hippocampus",
    "amyg": "Amygdala",
    "accumb": "Accumbens-area",
}
_LONGEST_STATA_NAME = 32


def _normalised(name: str) -> str:
    """Return one spelling for all that differ in case, `&` or separators. R, for one, turns `-` into `.`."""
    lower_case = name.strip().lower().replace("&", "_and_")
    return re.sub(r"[-_.\s]+", "_", lower_case)


def _freesurfer_spellings() -> dict[str, str]:
    """Map each normalised spelling in FreeSurfer's tables to its region."""
    spellings = {}
    for region in BUNDLED_REGIONS:
        spellings[_normalised(region)] = region
        spellings[_normalised(region.replace("_and_", "."))] = region  # R turns `&` into `.` too
    for region in _CORTICAL_REGIONS:
        spellings[_normalised(f"ctx_{region}")] = region
    for region in ("Left-Thalamus", "Right-Thalamus"):
        spellings[_normalised(f"{region}-Proper")] = region
    return spellings


def _enigma_cortical_spellings() -> dict[str, str]:
    """Map each normalised spelling in ENIGMA's cortical tables to its region.

    L_precuneus_thickavg needs its ending, since other atlases have an L_Precuneus with other borders.
    """
    spellings = {}
    for region in regions_of("desikan"):
        side, _, name = region.partition("h_")
        for measure in ("thickavg", "surfavg"):
            column = f"{side}_{name}_{measure}"
            spellings[column] = region
            spellings[column.replace("na", "")] = region  # templates often have lost every "na": L_entorhil_thickavg
            spellings[column[:_LONGEST_STATA_NAME]] = region
    return spellings


def _enigma_subcortical_spellings() -> dict[str, str]:
    """Map each exact spelling in ENIGMA's subcortical tables, such as Lthal, to its region.

    Their case matters: lPut and lPal are regions of CAT12's Neuromorphometrics atlas.
    """
    spellings = {}
    for side in ("Left", "Right"):
        for abbreviation, structure in _ENIGMA_STRUCTURES.items():
            column = side[0] + abbreviation
            for spelling in (column, column.lower(), column.upper()):
                spellings[spelling] = f"{side}-{structure}"
    return spellings


_NORMALISED_SPELLINGS = _freesurfer_spellings() | _enigma_cortical_spellings()
_EXACT_SPELLINGS = _enigma_subcortical_spellings()


def region_of_column(column: str) -> str | None:
    """Find the bundled region that a column of a FreeSurfer or ENIGMA table holds.

    Parameters
    ----------
    column : str
        A column's name, such as ``lh_G&S_subcentral_area``, ``L_bankssts_thickavg`` or ``Lthal``.

    Returns
    -------
    str or None
        One of `BUNDLED_REGIONS`, or None for any other column. DKT's regions have Desikan-Killiany's names.

    Examples
    --------
    >>> from neuropvs.anatomy import region_of_column
    >>> region_of_column("L_bankssts_thickavg")
    'lh_bankssts'
    >>> region_of_column("age") is None
    True
    """
    spelling = _normalised(column)
    # The whole name comes first: Left-Accumbens-area ends like a measure.
    if spelling in _NORMALISED_SPELLINGS:
        return _NORMALISED_SPELLINGS[spelling]
    without_measure = _MEASURE.sub("", spelling)
    if without_measure in _NORMALISED_SPELLINGS:
        return _NORMALISED_SPELLINGS[without_measure]
    return _EXACT_SPELLINGS.get(column.strip())


def is_cortical(name: str) -> bool:
    """Whether `name` is, in any spelling, a cortical region of a bundled atlas."""
    return region_of_column(name) in _CORTICAL_REGIONS
