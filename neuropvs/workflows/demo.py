"""`neuropvs demo`: simulate a cohort and analyse it."""

import shutil
from pathlib import Path

from neuropvs.cohort.selection import Columns, Selection
from neuropvs.simulate import simulate_cohort
from neuropvs.workflows.group import run_group
from neuropvs.workflows.options import Design, Methods, Options, Running
from neuropvs.workflows.output import Output


def run_demo(output: Path, overwrite: bool) -> list[Path]:
    Output(output, overwrite).create()
    cohort = output / "sourcedata" / "simulated"
    if not (cohort / "dataset_description.json").exists():
        for draft in cohort.glob(".unfinished-*"):  # The last demo was killed while it simulated.
            shutil.rmtree(draft.parent)
        simulate_cohort(cohort, participants=600, signal_fraction=0.5, sparsity=0.05, effects="localised")
    columns = Columns(covariates=("age", "sex"), site="site")
    design = Design(target=("cognition",), analysis=("pvs", "association", "regions"))
    return run_group(Options(cohort, output, Selection(), columns, design, Methods(), Running(overwrite=overwrite)))
