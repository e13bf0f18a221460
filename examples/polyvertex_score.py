"""Simulate a cohort, cross-validate its polyvertex scores, and write the weights as a brain map.

Usage: python polyvertex_score.py OUTPUT
"""

import sys
from pathlib import Path

import neuropvs
from neuropvs.simulate import simulate_cohort

output = Path(sys.argv[1])
folder = simulate_cohort(output / "cohort", participants=200, format="nifti", signal_fraction=0.6, effects="smooth")
cohort = neuropvs.load_cohort(folder)
table = cohort.table

result = neuropvs.cross_validate_pvs(
    cohort.data,
    table["cognition"],
    table[["age", "sex"]],
    groups=cohort.families,
    sites=table["site"],
    methods=["pvsU", "pvsB"],
)
print(result.performance[["method", "r", "r2", "signal"]].to_string(index=False))

final = result.targets["cognition"].final["pvsB"]
weights = neuropvs.BrainMap(final.coef, cohort.space)
written_files = neuropvs.write_map(weights, output / "weights.nii.gz")
print(*written_files)
