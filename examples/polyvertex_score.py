"""Simulate a cohort, cross-validate its polyvertex scores, and write the weights as a brain map.

Usage: python polyvertex_score.py OUTPUT
"""

import sys
from pathlib import Path

import neuropvs
from neuropvs.simulate import simulate_cohort

output = Path(sys.argv[1])
cohort = neuropvs.load_cohort(simulate_cohort(output / "cohort", 200, "nifti", signal_fraction=0.6, effects="smooth"))
table = cohort.table

result = neuropvs.cross_validate_pvs(
    cohort.data, table["cognition"], table[["age", "sex"]], groups=cohort.families, sites=table["site"]
)
print(result.performance[["method", "r", "r2", "signal"]].to_string(index=False))

final = result.targets["cognition"].final["pvsB"]
print(*neuropvs.write_map(neuropvs.BrainMap(final.coef, cohort.space), output / "weights.nii.gz"))
