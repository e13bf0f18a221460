"""The 167 Destrieux and ASEG regions, and how FreeSurfer's tables spell them."""

import re

from neuropvs.anatomy.meshes import DATA

_ROWS = [line.split("\t") for line in (DATA / "regions.tsv").read_text().splitlines()[1:]]
REGION_IDS = tuple(int(row[0]) for row in _ROWS)
REGION_NAMES = tuple(row[1] for row in _ROWS)
REGION_STRUCTURES = tuple(row[2] for row in _ROWS)  # as CIFTI names them
N_CORTICAL = sum(structure.startswith("CORTEX") for structure in REGION_STRUCTURES)
SUBCORTICAL_IDS = dict(zip(REGION_STRUCTURES[N_CORTICAL:], REGION_IDS[N_CORTICAL:], strict=True))

# What aparcstats2table and asegstats2table can be asked for with --meas.
_MEASURE = re.compile(r"_(thickness|thicknessstd|thickness_t1|area|volume|meancurv|gauscurv|foldind|curvind|mean|std)$")


def _plain(name: str) -> str:
    """One spelling for those that differ in case, `&` or separators (R turns `-` into `.`)."""
    return re.sub(r"[-_.\s]+", "_", name.strip().lower().replace("&", "_and_"))


_SPELLINGS = {_plain(name): name for name in REGION_NAMES}
_SPELLINGS |= {_plain(name.replace("_and_", ".")): name for name in REGION_NAMES}  # R turns `&` into `.` too
_SPELLINGS |= {_plain(f"ctx_{name}"): name for name in REGION_NAMES[:N_CORTICAL]}
_SPELLINGS |= {_plain(f"{name}-Proper"): name for name in ("Left-Thalamus", "Right-Thalamus")}


def region_of_column(column: str) -> str | None:
    """The region that a column of `aparcstats2table` or `asegstats2table` holds; None for any other column."""
    plain = _plain(column)
    # The whole name comes first: Left-Accumbens-area ends like a measure.
    return _SPELLINGS.get(plain) or _SPELLINGS.get(_MEASURE.sub("", plain))
