"""Run the command line on a simulated CIFTI cohort, with and without a cap on memory, and compare the results.

The cap is RLIMIT_DATA (Linux), which needs no privilege and counts memory when it is allocated, not when it is used.
neuropvs is not told of it. The default size needs about 10 GB of temporary disk space.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from neuropvs.formats import read_map

GB = 10**9
TOLERANCE = 1e-4
DESIGN = "--target cognition --covariates age sex --site site"
ANALYSES = "--analysis pvs association regions --algorithms ols elasticNet --explain importance"


def neuropvs(*arguments: object, cap: int | None = None) -> dict[str, float]:
    def limit() -> None:
        if cap:
            resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))

    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "neuropvs", *map(str, arguments)], preexec_fn=limit)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"neuropvs stopped with {process.returncode}, at a peak of {usage.ru_maxrss * 1024 / GB:.2f} GB.")
    return {
        "peak_rss_gb": usage.ru_maxrss * 1024 / GB,
        "seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
    }


def numbers(output: Path) -> dict[str, np.ndarray]:
    """Every map, and every numeric column of every table."""
    found = {}
    for path in sorted(output.glob("group/*/*/*")):
        name = f"{path.parent.name}/{path.name}"
        if path.suffix == ".nii":
            found[name] = read_map(path).values.astype(float)
        elif path.suffix == ".tsv":
            table = pd.read_csv(path, sep="\t").select_dtypes("number")
            found |= {f"{name}:{column}": table[column].to_numpy(dtype=float) for column in table}
    return found


def difference(first: np.ndarray, second: np.ndarray) -> float:
    """The largest, as a share of the largest value."""
    known = np.isfinite(first)
    if not np.array_equal(known, np.isfinite(second)):
        return np.inf
    return float(np.abs(first[known] - second[known]).max(initial=0) / np.abs(first[known]).max(initial=1e-300))


def compare(folder: Path, options: argparse.Namespace) -> dict:
    cohort = folder / "cohort"
    neuropvs("simulate", cohort, "--format=cifti", f"--participants={options.participants}", f"--seed={options.seed}")
    command = ["group", *DESIGN.split(), *options.analyses.split()]
    runs = {
        name: neuropvs(cohort, folder / name, *command, cap=cap)
        for name, cap in {"capped": int(options.cap_gb * GB), "uncapped": None}.items()
    }
    capped, uncapped = (numbers(folder / name) for name in runs)
    if capped.keys() != uncapped.keys():
        sys.exit(f"Only one run wrote {sorted(capped.keys() ^ uncapped.keys())}.")
    differences = {name: difference(uncapped[name], capped[name]) for name in uncapped}
    worst = max(differences, key=differences.get)
    sizes = {"participants": options.participants, "cap_gb": options.cap_gb, "analyses": options.analyses}
    return sizes | runs | {"compared": len(differences), "largest_difference": differences[worst], "found_in": worst}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--participants", type=int, default=6103)
    parser.add_argument("--cap-gb", type=float, default=1.5)
    parser.add_argument("--analyses", default=ANALYSES, help="options of the group level (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="also save the figures here")
    options = parser.parse_args()
    with TemporaryDirectory(prefix="neuropvs-capped-") as folder:
        result = compare(Path(folder), options)
    print(json.dumps(result, indent=1))
    if options.json:
        options.json.write_text(json.dumps(result, indent=1))
    if result["capped"]["peak_rss_gb"] > options.cap_gb or result["largest_difference"] > TOLERANCE:
        sys.exit("The capped run went over the cap, or gave other results.")


if __name__ == "__main__":
    main()
