"""Which column holds the sites."""

import logging
from collections.abc import Sequence

from neuropvs.cohort.phenotype import Phenotype
from neuropvs.cohort.selection import Columns
from neuropvs.formats.tables import column_key

log = logging.getLogger(__name__)

NO_SITE = "none"
# In order of preference. Letter case does not matter, and a space is an underscore.
SITE_COLUMNS = (
    *("site", "site_id", "siteid", "site_name", "sitename", "site_code", "site_num", "sitenum"),
    *("scan_site", "scanning_site", "scanner_site", "imaging_site", "mri_site", "acquisition_site", "study_site"),
    *("site_id_l", "ab_g_dyn__design_site"),  # ABCD
    *("centre", "center", "imaging_centre", "imaging_center", "assessment_centre", "assessment_center"),
)


def named_site(columns: Columns) -> str | None:
    """The column that --site names, unless it declines sites."""
    if not columns.site or columns.site.casefold() == NO_SITE:
        return None
    return columns.site


def choose_site(columns: Columns, phenotype: Phenotype, outcomes: Sequence[str]) -> str | None:
    """The column that the user named, or else the first with a usual name and several sites, unless it is a target."""
    if columns.site:
        return named_site(columns)
    outcome_keys = {column_key(name) for name in outcomes}
    spellings = {column_key(name): name for name in (*phenotype.names(), *columns.covariates)}
    for key in SITE_COLUMNS:
        if key in outcome_keys or not phenotype.has(key):
            continue
        name = spellings.get(key, key)
        n_sites = len(phenotype.sites(name).categories)
        if n_sites > 1:
            log.info(
                "Sites come from the column %s: differences between its %d sites are removed. --site none declines.",
                name,
                n_sites,
            )
            return name
    return None
