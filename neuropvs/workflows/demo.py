"""`neuropvs demo`: simulate a cohort and analyse it."""

import shutil
from pathlib import Path

from neuropvs.errors import CannotCreateError
from neuropvs.formats.provenance import RECORD, origin_in, read_record
from neuropvs.results import Results
from neuropvs.results.output import Output
from neuropvs.simulate import simulate_cohort
from neuropvs.simulate.dataset import DESCRIPTION_FILE, is_simulated
from neuropvs.workflows.analyse import analyse

COHORT = Path("sourcedata/simulated")


def run_demo(output: Path, overwrite: bool) -> Results:
    """Simulate a cohort within `output`, unless an earlier demo did, and run every analysis on it."""
    _check_holds_only_a_demo(output)
    Output(output, overwrite).create()
    cohort = output / COHORT
    if not (cohort / DESCRIPTION_FILE).exists():
        if any(cohort.glob(".unfinished-*")):  # The last demo was killed while it simulated.
            shutil.rmtree(cohort)
        simulate_cohort(cohort, participants=600, signal_fraction=0.5, sparsity=0.05, effects="localised")
    return analyse(
        cohort,
        output=output,
        target="cognition",
        covariates=["age", "sex"],
        site="site",
        analysis=["pvs", "association", "regions"],
        folds=5,  # Half the default, since every regional algorithm is tuned afresh in each.
        overwrite=overwrite,
    )


def _check_holds_only_a_demo(output: Path) -> None:
    """Refuse a folder that holds anyone's real results or data."""
    cohort = output / COHORT
    result_folders = [path.parent for path in output.glob(f"group/*/*/{RECORD}")]
    if is_simulated(cohort):
        others = [folder for folder in result_folders if not _is_of_a_demo(folder)]
    else:
        others = [*result_folders, *output.glob("sub-*"), *output.glob(RECORD), *cohort.glob(DESCRIPTION_FILE)]
    if others:
        raise CannotCreateError(
            f"{others[0]} is not from a demo, so the demo leaves {output} alone, even with --overwrite. "
            "Give it a folder of its own."
        )


def _is_of_a_demo(folder: Path) -> bool:
    """Whether this result is of the cohort that a demo made, though the demo's folder may have been moved since."""
    record = read_record(folder) or {}
    origin = origin_in(record)
    if origin is None:  # Earlier versions did not record it.
        return bool(record.get("cohort", {}).get("simulated"))
    return Path(origin.folder).match(str(COHORT))
