"""Under no signal: the mean r, and how often signal is claimed. Maps and targets are simulated, with families."""

import numpy as np
from harness import map_data

from neuropvs import cross_validate_pvs

COHORTS, TARGETS = 20, 25

if __name__ == "__main__":
    for n in (30, 1000):
        tables = []
        for seed in range(COHORTS):
            rng, families = np.random.default_rng([n, seed]), np.maximum(np.arange(n) // 2, np.arange(n) - n // 5)
            X = map_data(n, 1284, seed)[0]
            X = X + X[families]
            y = rng.normal(size=(n, TARGETS)) + rng.normal(size=(n, TARGETS))[families]
            tables.append(cross_validate_pvs(X, y, groups=families, seed=seed).performance)
        r = np.concatenate([table.query("method == 'pvsB'")["r"] for table in tables])
        claimed = np.mean([table.groupby("target")["signal"].any() for table in tables])
        print(
            f"N = {n}: PVS-B's mean r {r.mean():.3f} (SE {r.std() / len(r) ** 0.5:.3f}); "
            f"signal claimed in {claimed:.1%} of {len(r)} runs"
        )
