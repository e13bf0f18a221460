"""Seeded cohorts, and the commands whose numbers from release 0.3.0 are kept in pinned/.

The inputs need only NumPy and nibabel, so they stay the same whatever becomes of `neuropvs.simulate`. To pin another
run, add it here and run this file where `import neuropvs` finds that release.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import pandas as pd

from neuropvs.anatomy import REGION_NAMES
from neuropvs.cli import run

PINNED = Path(__file__).parent / "pinned"
SHAPE = (6, 5, 4)
MOST_ROWS = 120
SCORES = "pvsU pvsU50 pvsU10 pvsU1 pvsB pvsB50 pvsB10 pvsB1 minP pvsAuto"
DESIGN = "--covariates age sex --family family --site site"
MAPS = "--maps {subject}.nii"
LINEAR_MODELS = (
    "--region-table regions.tsv --target y --analysis regions --explain importance --folds 3 "
    "--algorithms univariateFdr univariateBonferroni ols elasticNet svrLinear"
)
# Each run's cohort and options. MODEL is PVS-B from the run "pvs".
RUNS = {
    "pvs": ("maps", f"{MAPS} --target y {DESIGN} --pvs-methods {SCORES} --folds 5"),
    "pvs_by_site": ("maps", f"{MAPS} --target y {DESIGN} --pvs-methods {SCORES} --cv site"),
    "pvs_of_two_groups": ("maps", f"{MAPS} --target diagnosis {DESIGN} --pvs-methods pvsU pvsB --seed 3"),
    "learning_curve": ("maps", f"{MAPS} --target y --covariates age --site none --pvs-methods pvsB --learning-curve"),
    "association": ("maps", f"{MAPS} --target y {DESIGN} --analysis association --tfce --permutations 100"),
    "validation": ("new_maps", f"{MAPS} --target y {DESIGN} --model MODEL"),
    "papers_protocol": ("regions", f"{LINEAR_MODELS} {DESIGN} --protocol paper"),
    "large_cohort": ("many_regions", f"{LINEAR_MODELS} --covariates age sex --site site"),
}


def _people(n_people, n_features, seed):
    """Features and a table. Age, sex, site and family act on both the features and the target."""
    weights = np.random.default_rng(0).normal(size=n_features) * (np.arange(n_features) < max(6, n_features // 4))
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 70, n_people).round(1)
    is_male = rng.integers(2, size=n_people)
    family = np.arange(n_people) * 2 // 3
    site = family % 3
    shared = ((age - 45) / 20) ** 2 + 0.5 * is_male + 0.4 * site + 0.5 * rng.normal(size=n_people)[family]
    noise = rng.normal(size=(n_people, n_features)) + 0.5 * rng.normal(size=(n_people, 1))
    signal = noise @ weights
    y = 100 + 10 * (signal / signal.std() + shared + 0.6 * rng.normal(size=n_people))
    table = pd.DataFrame(
        {
            "participant_id": [f"sub-{seed}{number:04d}" for number in range(n_people)],
            "y": y.round(3),
            "diagnosis": np.where(y > np.median(y), "patient", "control"),
            "age": age,
            "sex": np.where(is_male, "M", "F"),
            "family": family,
            "site": [f"scanner{number}" for number in site],
        }
    )
    return (5 + noise + 0.4 * shared[:, None]).round(4), table


def _write_maps(folder, n_people, seed):
    X, table = _people(n_people, np.prod(SHAPE), seed)
    folder.mkdir()
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    for participant, values in zip(table["participant_id"], X, strict=True):
        image = nib.Nifti1Image(values.reshape(SHAPE).astype(np.float32), np.diag([3.0, 3, 3, 1]))
        image.to_filename(folder / f"{participant}.nii")


def _write_regions(folder, n_people, seed, without=()):
    X, table = _people(n_people, 12, seed)
    X[7, 2] = 40  # an outlier, to be dropped or clipped
    folder.mkdir()
    table = table.join(pd.DataFrame(X, columns=REGION_NAMES[:12]))
    table.drop(columns=list(without)).to_csv(folder / "regions.tsv", sep="\t", index=False)


def write_cohorts(root):
    _write_maps(root / "maps", 90, seed=1)
    _write_maps(root / "new_maps", 75, seed=2)
    _write_regions(root / "regions", 200, seed=3)
    _write_regions(root / "many_regions", 2000, seed=4, without=["family"])


def result_of(root, name, *further_options):
    """Do one of the runs, and return the folder of its result."""
    cohort, options = RUNS[name]
    model = root / "out-pvs/group/y/pvs/model-pvsB.npz"
    words = [model if word == "MODEL" else word for word in options.split()]
    output = root / f"out-{name}"
    assert run([root / cohort, output, "group", *words, *further_options, "--skip-report"]) == 0
    (folder,) = output.glob("group/*/*")
    return folder


def numbers_in(folder):
    """Every map, and the first rows of every numeric column of every table, by name."""
    numbers = {}
    for path in sorted(folder.glob("*.tsv")):
        table = pd.read_csv(path, sep="\t").select_dtypes(["number", "bool"]).head(MOST_ROWS)
        numbers |= {f"{path.stem}:{column}": table[column].to_numpy(dtype=float) for column in table}
    for path in sorted(folder.glob("*.nii.gz")):
        numbers[path.name] = nib.load(path).get_fdata().ravel()
    for path in sorted(folder.glob("model-*.npz")):
        with np.load(path) as arrays:
            numbers[f"{path.stem}:weights"] = arrays["weights"]
    return numbers


def pinned_numbers(name):
    lines = (PINNED / f"{name}.tsv").read_text().splitlines()
    rows = [line.split("\t") for line in lines]
    return {row[0]: np.array(row[1:], dtype=float) for row in rows}


def _pin(name, numbers):
    rows = [[key, *(f"{value:.7g}" for value in values)] for key, values in numbers.items() if len(values)]
    (PINNED / f"{name}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        write_cohorts(Path(scratch))
        PINNED.mkdir(exist_ok=True)
        for run_name in RUNS:
            _pin(run_name, numbers_in(result_of(Path(scratch), run_name)))
