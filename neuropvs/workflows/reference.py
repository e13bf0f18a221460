"""--share without a target: a cohort that has no phenotype can still be a reference."""

from collections.abc import Iterator, Sequence

from neuropvs.brain import Space
from neuropvs.evaluation.targets import Target
from neuropvs.workflows.options import Options
from neuropvs.workflows.sharing import share_writers
from neuropvs.workflows.study import NO_TARGET, Findings, Study


def check(options: Options, space: Space) -> None:
    """Any Space will do."""


def run(study: Study, targets: Sequence[Target]) -> Iterator[Findings]:
    rank = len(study.reference.eigenvalues)
    summary = {"rank": rank, "finding": f"a reference of rank {rank} is in group/{NO_TARGET}/reference/reference.npz."}
    writers = share_writers(
        study.cohort, None, design=study.design, reference=study.reference, preprocessing=study.preprocessing
    )
    yield Findings(target=NO_TARGET, summary=summary, tables={}, checks=study.cohort.checks, writers=writers)
