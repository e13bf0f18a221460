"""The one type that scores a map, is saved and is loaded."""

import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.brain import Space
from neuropvs.brain.arrays import space_from_arrays, space_to_arrays
from neuropvs.errors import DataError
from neuropvs.evaluation.inputs import masked_as_nan
from neuropvs.formats.stored import Stored, read_stored_file, write_stored
from neuropvs.models.adjustment import ScoreAdjustment
from neuropvs.models.distribution import Distribution

# How a model's fields lie in its file. The Space has arrays of its own, and any other field is plain JSON.
ARRAYS = ("weights", "mean", "sd", "low", "high")  # each is an array with a value for every feature
PARTS = ("preprocessing", "distribution", "adjustment")  # each is an object in the JSON
MASK = "input_"  # begins the names of the arrays that describe `input_mask`


@dataclass(frozen=True)
class Preprocessing:
    """What the training maps were, and what was done to them.

    Attributes
    ----------
    statistic : str or None
        What the maps held, such as "effect" or "thickness", if their names or the user said.
    masks : bool
        Whether they were masks, such as lesions.
    zeros : {"data", "missing"}
        What an exact 0 meant.
    smooth : float or None
        The FWHM, in mm, by which they were smoothed.
    """

    statistic: str | None
    masks: bool
    zeros: Literal["data", "missing"]
    smooth: float | None


class Scored(NamedTuple):
    """What a model makes of one map.

    Attributes
    ----------
    score : float
        The model's score, with no covariate removed.
    coverage : float
        The share of the score's weight that the map has values for.
    distance : float
        The root mean square of the map's values, in training SDs from the training mean. It is about 1 for a map
        like the training maps.
    """

    score: float
    coverage: float
    distance: float


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A linear score that can be applied to other people's maps.

    For a map x on the features of `space`, with its gaps filled by `mean`::

        score = intercept + sum(weights * clip(x, low, high))

    A model holds no participant's ID, map or score. Analyses make models, and `load_model` reads their files.

    Attributes
    ----------
    space : Space
        The vertices, voxels or regions that have a weight.
    method : str
        The method that was fitted, such as "pvsB" or "elasticNet".
    target : str
        The column that it predicts.
    n : int
        The number of rows that it was trained on.
    intercept : float
    preprocessing : Preprocessing
        What the training maps were, and what was done to them.
    distribution : Distribution
        Of the scores of people like those of the training cohort.
    weights, mean, sd : arrays of shape (space.size,)
        Each feature's weight in the maps' own units, and its mean and SD in training.
    low, high : arrays of shape (space.size,), or None
        The limits to which a regional model clips outlying values.
    input_mask : Space or None
        The training run's mask in its files' layout, where that bears on smoothing or on means.
    adjustment : ScoreAdjustment or None
        What the covariates add to the score, if any were removed.
    held_out_sd : float or None
        The SD of the scores of participants who were not trained on.
    in_sample_distribution : bool
        Whether the distributions are of training scores, as in format version 1.
    levels : list of str, or None
        What 0 and 1 stand for, if the target is binary.
    in_target_units : bool
        Whether the score is in the target's units. One that is made from t or z maps is not.
    own_atlas : bool
        Whether the regions are those of an atlas that is not bundled.
    details : dict
        What the method records of its fit, such as its signal fraction.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import pandas as pd
    >>> import neuropvs
    >>> rng = np.random.default_rng(0)
    >>> ids = [f"sub-{number:03d}" for number in range(100)]
    >>> names = ["Left-Hippocampus", "Right-Hippocampus", "Left-Amygdala", "Right-Amygdala"]
    >>> regions = pd.DataFrame(rng.normal(size=(100, 4)), index=ids, columns=names)
    >>> table = pd.DataFrame({"memory": regions["Left-Hippocampus"] + rng.normal(size=100)})
    >>> results = neuropvs.analyse(regions, phenotype=table, target="memory", pvs_methods="pvsB", repeats=1)
    >>> model = results["memory"]["pvs"].model
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = model.save(folder)
    ...     loaded = neuropvs.load_model(path)
    >>> loaded
    <Model: pvsB of memory, n = 100, 4 weights>

    A newcomer has a large left hippocampus, and no value for the right amygdala:

    >>> newcomer = pd.Series([2.0, 0.0, 0.0, np.nan], index=names)
    >>> scored = loaded.score(newcomer[list(loaded.space.full.region_names)])
    >>> scored.score > 1, scored.coverage < 1
    (True, True)
    """

    space: Space
    method: str
    target: str
    n: int
    intercept: float
    preprocessing: Preprocessing
    distribution: Distribution
    weights: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    input_mask: Space | None = None
    adjustment: ScoreAdjustment | None = None
    held_out_sd: float | None = None
    in_sample_distribution: bool = False
    levels: list[str] | None = None
    in_target_units: bool = True
    own_atlas: bool = False
    details: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Model: {self.method} of {self.target}, n = {self.n:,}, {self.space.size:,} weights>"

    def score(self, values: ArrayLike) -> Scored:
        """Score one map.

        Parameters
        ----------
        values : array of shape (space.full_size,)
            The whole map as its files hold it, left hemisphere first, with NaN where it has no value. For a row of a
            cohort's matrix, that is `cohort.space.expand(row)`.

        Returns
        -------
        Scored
            The `score`, the `coverage` of the model's weight, and the map's `distance` from the training maps.
        """
        whole_map = masked_as_nan(values)
        if whole_map.shape != (self.space.full_size,):
            raise DataError(
                f"The model scores a map of {self.space.full_size:,} values ({self.space}), but this one has shape "
                f"{whole_map.shape}. For a row of a cohort on that Space, pass cohort.space.expand(row)."
            )
        features = whole_map[self.space.positions]
        is_present = np.isfinite(features)
        filled = np.where(is_present, features, self.mean)
        clipped = np.clip(filled, self.low, self.high)
        return Scored(
            score=float(clipped @ self.weights + self.intercept),
            coverage=self._coverage(is_present),
            distance=self._distance(filled, is_present),
        )

    def _coverage(self, is_present: np.ndarray) -> float:
        """A feature counts by how far one SD of it moves the score."""
        influence = np.abs(self.weights * self.sd)
        if not influence.any():
            return float(is_present.mean())
        return float(influence[is_present].sum() / influence.sum())

    def _distance(self, features: np.ndarray, is_present: np.ndarray) -> float:
        is_comparable = is_present & (self.sd > 0)
        if not is_comparable.any():
            return np.nan
        z = (features - self.mean)[is_comparable] / self.sd[is_comparable]
        return float(np.sqrt(np.mean(z**2)))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the model to an .npz file of plain arrays, which `load_model` and ``--model`` read.

        Parameters
        ----------
        path : path
            A file whose name ends in .npz, or else a folder, in which the file is named model-METHOD.npz.
            Missing folders are made, and a file that is there is replaced.

        Returns
        -------
        Path
            The file that was written.
        """
        file = Path(path)
        if file.suffix.lower() != ".npz" or file.is_dir():
            file = file / f"model-{self.method}.npz"
        file.parent.mkdir(parents=True, exist_ok=True)
        write_stored(file, "model", Stored(self._metadata(), self.space, self._arrays()))
        return file

    def _metadata(self) -> dict[str, Any]:
        metadata = {}
        for entry in fields(self):
            if entry.name in ("space", "input_mask", *ARRAYS):
                continue
            value = getattr(self, entry.name)
            metadata[entry.name] = asdict(value) if entry.name in PARTS and value else value
        return metadata

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in ARRAYS if getattr(self, name) is not None}
        if self.input_mask:
            for name, array in space_to_arrays(self.input_mask).items():
                arrays[MASK + name] = array
        return arrays


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model file.

    The file holds plain arrays and JSON, so reading one from another group runs none of their code. Files from every
    earlier version of neuropvs open.

    Parameters
    ----------
    path : path
        A model-METHOD.npz file from an analysis, from ``neuropvs fit-summary`` or from `Model.save`.

    Returns
    -------
    Model

    Raises
    ------
    DataError
        If the file is damaged, is not a model, or is from a newer version.

    See Also
    --------
    Model : What it holds, with an example of saving, loading and scoring.
    """
    # Within this block, a missing key or a wrong value is reported as damage to the file.
    with read_stored_file(Path(path), "model") as (metadata, space, arrays):
        del metadata["written_by"]
        metadata["preprocessing"] = Preprocessing(**metadata["preprocessing"])
        metadata["distribution"] = Distribution(**metadata["distribution"])
        if metadata["adjustment"]:
            metadata["adjustment"] = ScoreAdjustment.from_metadata(metadata["adjustment"])
        metadata.setdefault("in_sample_distribution", metadata["held_out_sd"] is not None)

        mask_arrays = {name.removeprefix(MASK): array for name, array in arrays.items() if name.startswith(MASK)}
        if mask_arrays:
            metadata["input_mask"] = space_from_arrays(mask_arrays)

        feature_arrays = {name: arrays[name] for name in ARRAYS if name in arrays}
        metadata.update(feature_arrays)
        model = Model(space, **metadata)

        if any(array.shape != (space.size,) for array in feature_arrays.values()):
            raise ValueError("its weights do not fit its Space")
        if not np.isfinite(np.r_[model.weights, model.mean, model.sd, model.intercept]).all():
            raise ValueError("it holds missing or infinite values")
        return model
