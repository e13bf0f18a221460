"""`neuropvs demo`: simulate a cohort and analyse it."""

import shutil
from pathlib import Path

from neuropvs.cohort.selection import Columns, Selection
from neuropvs.errors import CannotCreateError
from neuropvs.formats.provenance import RECORD, origin_in, read_record
from neuropvs.results.output import Output
from neuropvs.simulate import simulate_cohort
from neuropvs.simulate.dataset import is_simulated
from neuropvs.workflows.group import run_group
from neuropvs.workflows.options import DesignOptions, Methods, Options, Running

COHORT = Path("sourcedata/simulated")


def _is_of_a_demo(folder: Path) -> bool:
    """Whether this result is of the cohort that a demo made, though the demo's folder may have been moved since."""
    record = read_record(folder) or {}
    origin = origin_in(record)
    if origin is None:  # Earlier versions did not record it.
        return bool(record.get("cohort", {}).get("simulated"))
    return Path(origin.folder).match(str(COHORT))


def _check_holds_only_a_demo(output: Path) -> None:
    cohort = output / COHORT
    results = [path.parent for path in output.glob(f"group/*/*/{RECORD}")]
    if is_simulated(cohort):
        others = [folder for folder in results if not _is_of_a_demo(folder)]
    else:
        others = [*results, *output.glob("sub-*"), *output.glob(RECORD), *cohort.glob("dataset_description.json")]
    if others:
        raise CannotCreateError(
            f"{others[0]} is not from a demo, so the demo leaves {output} alone, even with --overwrite. "
            "Give it a folder of its own."
        )


def run_demo(output: Path, overwrite: bool) -> list[Path]:
    _check_holds_only_a_demo(output)
    Output(output, overwrite).create()
    cohort = output / COHORT
    if not (cohort / "dataset_description.json").exists():
        for draft in cohort.glob(".unfinished-*"):  # The last demo was killed while it simulated.
            shutil.rmtree(draft.parent)
        simulate_cohort(cohort, participants=600, signal_fraction=0.5, sparsity=0.05, effects="localised")
    columns = Columns(covariates=("age", "sex"), site="site")
    design = DesignOptions(target=("cognition",), analysis=("pvs", "association", "regions"))
    results = run_group(Options(cohort, output, Selection(), columns, design, Methods(), Running(overwrite=overwrite)))
    return [result.folder for result in results]
