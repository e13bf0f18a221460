"""Small cohorts written by nibabel, so that our readers are tested on files that our writers did not make."""

from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd

AFFINE = np.array([[-2.0, 0, 0, 5], [0, 2, 0, -4], [0, 0, 2, -3], [0, 0, 0, 1]])
SHAPE = (5, 4, 3)
SIZE = 60
NAME = "{sub}/func/{sub}_task-a_space-MNI152NLin6Asym_contrast-c_stat-effect_statmap.nii.gz"


def save(path, values, names=("map",)):
    """Write `values` in the format that the name asks for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.asarray(values, dtype=np.float32)
    if path.name.endswith(".gii"):
        image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(values)])
    elif path.name.endswith((".dscalar.nii", ".dtseries.nii")):
        values = np.atleast_2d(values)
        rows = nib.cifti2.ScalarAxis(names) if "dscalar" in path.name else nib.cifti2.SeriesAxis(0, 1, len(values))
        models = nib.cifti2.BrainModelAxis.from_surface(np.arange(values.shape[1]) + 2, 99, "CortexLeft")
        image = nib.Cifti2Image(values, (rows, models))
    elif path.suffix == ".mgh":
        image = nib.MGHImage(values[:, None, None], np.eye(4))
    else:
        image = nib.Nifti1Image(values.reshape(SHAPE, order="F") if values.ndim == 1 else values, AFFINE)
    nib.save(image, path)
    return path


def build(folder, name=NAME, n=24, seed=0):
    """Maps named after `name`, and participants.tsv. Returns the matrix and the table."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, SIZE)).astype(np.float32)
    ids = [f"sub-{number:02d}" for number in range(1, n + 1)]
    for sub, values in zip(ids, X, strict=True):
        save(folder / name.format(sub=sub, label=sub[4:]), values)
    columns = {"score": rng.normal(100, 15, n).round(2), "age": rng.integers(20, 70, n), "sex": ["F", "M"] * (n // 2)}
    table = pd.DataFrame({"participant_id": ids, **columns})
    save_table(table, folder / "participants.tsv")
    return X, table


def save_table(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, sep="\t", index=False, na_rep="n/a")
    return path


def read_tsv(path):
    return pd.read_csv(path, sep="\t")


def split_as_if_large():
    """Within this, the regional models get the single split of a large cohort, and the saved model its test part."""
    return mock.patch("neuropvs.learners.single_split.ENOUGH_TEST_FAMILIES", 1)


def regional_cohort(n=90, n_regions=6, seed=0):
    """Regions and a table, both indexed by ID. `y` follows two regions and age. Pairs are families, in three sites."""
    rng = np.random.default_rng(seed)
    ids = pd.Index([f"sub-{number:04d}" for number in range(n)], name="participant_id")
    age = rng.uniform(20, 70, n)
    # No value is so far out that the regional models would clip it.
    X = rng.normal(size=(n, n_regions)).clip(-2.5, 2.5) + 0.01 * age[:, None]
    # They are stored as float32, and an oracle must see the same values.
    regions = pd.DataFrame(X.astype(np.float32), ids, [f"region{number}" for number in range(n_regions)], dtype=float)
    y = X[:, 0] - X[:, 1] + 0.05 * age + rng.normal(size=n)
    pair = np.arange(n) // 2
    return regions, pd.DataFrame({"y": y, "age": age, "pair": pair, "scanner": pair % 3}, ids)
