"""What every benchmark shares: the timer, the row of the results table, and realistic inputs."""

import argparse
import json
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter


@dataclass
class Row:
    job: str
    size: str
    peer: str
    peer_seconds: float
    seconds: float
    target: float  # the ratio to reach
    note: str = ""  # the accuracy of both sides, and whether the peer was timed on a part and scaled

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def timed(function: Callable[[], object], repeats: int = 1) -> tuple[float, object]:
    """The shortest wall time, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def main(measure: Callable[[int], Iterable[Row]]) -> None:
    """Run one script's `measure(seed)` and print its rows."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="also save the rows here")
    options = parser.parse_args()
    rows = []
    for row in measure(options.seed):
        rows.append(asdict(row))
        print(
            f"{row.job} ({row.size}): {row.seconds:.3g} s; {row.peer} {row.peer_seconds:.3g} s; "
            f"{row.ratio:.1f}x, target {row.target:g}x. {row.note}",
            flush=True,
        )
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


def write_section(name: str, text: str) -> None:
    """Replace what lies between a pair of markers in docs/performance.md."""
    page = Path(__file__).parents[1] / "docs" / "performance.md"
    start, end = f"<!-- {name} -->\n", f"\n<!-- end of {name} -->"
    before, rest = page.read_text(encoding="utf-8").split(start)
    page.write_text(before + start + text + rest[rest.index(end) :], encoding="utf-8")


def with_noise(signal: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """A target of unit variance, of which `signal` explains `share`."""
    signal = (signal - signal.mean()) / signal.std()
    return np.sqrt(share) * signal + np.sqrt(1 - share) * rng.standard_normal(len(signal))


def regional_data(n_rows: int, seed: int, n_regions: int = 167) -> tuple[np.ndarray, np.ndarray]:
    """Standardised regions correlated 0.3 to 0.6 through a global factor and networks, and a target with R² 0.2."""
    rng = np.random.default_rng(seed)
    overall, network = rng.uniform(0.3, 0.45, n_regions), rng.uniform(0.1, 0.2, n_regions)
    X = np.sqrt(overall) * rng.standard_normal((n_rows, 1))
    X += np.sqrt(network) * rng.standard_normal((n_rows, 8))[:, rng.integers(8, size=n_regions)]
    X += np.sqrt(1 - overall - network) * rng.standard_normal((n_rows, n_regions))
    effects = rng.standard_normal(n_regions) * (rng.random(n_regions) < 0.3)
    return (X - X.mean(axis=0)) / X.std(axis=0), with_noise(X @ effects, 0.2, rng)


def map_data(n_rows: int, n_features: int, seed: int, smoothness: float = 1.5) -> tuple[np.ndarray, np.ndarray]:
    """float32 maps on a sheet, smooth and with a global and 30 weaker factors, and a target with R² 0.2."""
    rng = np.random.default_rng(seed)
    side = int(np.ceil(np.sqrt(n_features)))

    def fields(count: int, width: float) -> np.ndarray:
        noise = rng.standard_normal((count, side, side), dtype=np.float32)
        smooth = gaussian_filter(noise, (0, width, width), mode="wrap").reshape(count, -1)[:, :n_features]
        return smooth / smooth.std()

    loadings = fields(31, side / 25) * (0.35 / np.sqrt(np.arange(1, 32, dtype=np.float32)))[:, None]
    loadings[0] = 0.6 + loadings[0] / 3
    X = np.empty((n_rows, n_features), dtype=np.float32)
    for start in range(0, n_rows, 256):
        rows = X[start : start + 256]
        rows[:] = fields(len(rows), smoothness) + rng.standard_normal((len(rows), 31), dtype=np.float32) @ loadings
    return X, with_noise((X @ rng.standard_normal(n_features, dtype=np.float32)).astype(float), 0.2, rng)
