"""Reading a signature whose weights are in a table, with a row for each region."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from neuropvs.anatomy.regions import region_of_column
from neuropvs.brain import BrainMap, Regions, Space
from neuropvs.cohort.numerals import number_in
from neuropvs.errors import DataError
from neuropvs.formats.tables import read_table


def read_region_weights(path: Path, cohort_regions: Collection[str]) -> BrainMap:
    """From the columns region and weight. A region is named as the cohort names it, or as FreeSurfer or ENIGMA do."""
    table = read_table(path, header_names=("region", "weight"))
    region_column = table.find("region")
    weight_column = table.find("weight")
    if region_column is None or weight_column is None:
        raise DataError(f"{path} needs the columns region and weight, with a row for each region, to score regions.")

    weights: dict[str, float] = {}
    for number, row in table.rows.items():
        region = row[region_column]
        if region not in cohort_regions:
            region = region_of_column(region) or region
        if region in weights:
            raise DataError(f"{path} gives {region} a second weight, in row {number}. Keep one measure of each region.")
        weight = number_in(row[weight_column])
        if weight is None:
            raise DataError(f"{path} has the weight {row[weight_column]!r} in row {number}, which is no number.")
        weights[region] = weight
    if not weights:
        raise DataError(f"The weight map {path} is empty.")
    return BrainMap(np.array(list(weights.values())), Space((Regions(tuple(weights)),), "table"))
