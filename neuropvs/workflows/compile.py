"""Compile every kernel that the command line uses, by running tiny analyses."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from neuropvs.cohort.selection import Columns, Selection
from neuropvs.runtime.processor import portable_processor
from neuropvs.workflows.options import Design, Methods, Options, Running


def compile_kernels() -> None:
    # These load numba, which reads its target processor once.
    from neuropvs.simulate import simulate_cohort
    from neuropvs.workflows.group import run_group

    with TemporaryDirectory(prefix="neuropvs-compile-") as name:
        folder = Path(name)
        cohort = simulate_cohort(folder / "cohort", 80, signal_fraction=0.9, effects="smooth")
        design = Design(target=("cognition",), analysis=("pvs", "association", "regions"), folds=2)
        methods = Methods(pvs_methods=("pvsB", "pvsAuto"), permutations=20, tfce=True)
        columns = Columns(covariates=("age",))
        run_group(Options(cohort, folder / "out", Selection(smooth=5), columns, design, methods, Running()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m neuropvs.workflows.compile", description=__doc__)
    parser.add_argument("--portable", action="store_true", help="for other machines too, as in a container image")
    if parser.parse_args().portable:
        os.environ.update(NUMBA_CPU_NAME=portable_processor(), NUMBA_CPU_FEATURES="")
    compile_kernels()


if __name__ == "__main__":
    main()
