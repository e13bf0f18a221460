"""How a model's training maps were coded, as far as their mean and SD show it."""

import numpy as np

from neuropvs.formats.background import BYTE_MAX
from neuropvs.models.view import ModelView

NEARER_IF_INVERTED = 1.5


def mask_code(view: ModelView) -> int:
    """The value that stood for inside in the model's masks. Format version 1 took it as the files had it."""
    is_ever_inside = view.mean > 0
    mean = view.mean[is_ever_inside].astype(float)
    # The mean square of a feature that is 0 or the code is the code times its mean.
    codes = mean + view.sd[is_ever_inside] ** 2 / mean
    if codes.size and np.allclose(codes, round(codes[0]), rtol=1e-3):
        return round(codes[0])
    # Smoothing and covariates lower these estimates, which then only tell the two usual codes apart.
    return BYTE_MAX if codes.max(initial=0) > np.sqrt(BYTE_MAX) else 1


def looks_inverted(view: ModelView, values: np.ndarray, distance: float) -> bool:
    """Whether a map at this `distance` from the training maps would be much nearer to them with the other sign."""
    return NEARER_IF_INVERTED * view.distance(-values[view.space.positions]) < distance
