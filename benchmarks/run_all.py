"""Run every comparison, each in its own process, and write the table into docs/performance.md."""

import argparse
import json
import platform
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy  # noqa: F401  Loads the BLAS that is described below.
import psutil
from harness import Row, write_section
from threadpoolctl import threadpool_info

from neuropvs.runtime.threads import thread_budget

SCRIPTS = [
    "finding",
    "reading",
    "pvs",
    "permutations",
    "tfce",
    "elastic_net",
    "selection",
    "svr",
    "shap_values",
    "interaction",
    "ale",
    "regions",
]


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    return (
        f"{name[1] if name else platform.processor()}, {thread_budget()} threads, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{blas['internal_api']} {blas['version']} with {blas.get('architecture')} kernels, "
        f"Python {platform.python_version()}"
    )


def seconds(value: float) -> str:
    return f"{1000 * value:.2g} ms" if value < 0.1 else f"{value:.3g} s" if value < 1000 else f"{value:,.0f} s"


def table(rows: list[Row], seed: int) -> str:
    lines = [
        f"Seed {seed}. {hardware()}.",
        "",
        "| Job | Size | neuropvs | Peer | Ratio | Target | Method |",
        "|---|---|---|---|---|---|---|",
    ]
    for row in rows:
        ratio = f"{row.ratio:,.0f}x" if row.ratio >= 10 else f"{row.ratio:.1f}x"
        target = f"{row.target:g}x" + ("" if row.ratio >= row.target else ", **missed**")
        cells = (
            row.job,
            row.size,
            seconds(row.seconds),
            f"{row.peer}: {seconds(row.peer_seconds)}",
            ratio,
            target,
            row.note,
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--keep", type=Path, help="a folder for each script's rows; scripts with rows there are skipped"
    )
    options = parser.parse_args()
    rows = []
    with TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(exist_ok=True)
        for script in SCRIPTS:
            saved = folder / f"{script}-{options.seed}.json"
            if not saved.exists():
                path = Path(__file__).with_name(f"{script}.py")
                subprocess.run([sys.executable, path, "--seed", str(options.seed), "--json", saved], check=True)
            rows += [Row(**row) for row in json.loads(saved.read_text())]
    write_section("comparisons", table(rows, options.seed))
