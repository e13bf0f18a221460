"""Small cohorts written by nibabel, so that our readers are tested on files that our writers did not make."""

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
