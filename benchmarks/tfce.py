"""TFCE of 2 mm volumes, against the function that nilearn's permuted_ols calls for each permutation."""

from collections.abc import Iterable

import numpy as np
from harness import Row, main, timed
from nilearn.datasets import load_mni152_brain_mask
from nilearn.mass_univariate._utils import calculate_tfce
from scipy import ndimage, sparse

from neuropvs.association import tfce

N_MAPS = 5


def face_adjacency(mask: np.ndarray) -> sparse.csr_array:
    lattice = sparse.csr_array((1, 1))
    for length in mask.shape:
        lattice = sparse.kronsum(sparse.eye_array(length, k=1), lattice, format="csr")
    return lattice[mask.ravel()][:, mask.ravel()]


def measure(seed: int) -> Iterable[Row]:
    mask = load_mni152_brain_mask(resolution=2).get_fdata() > 0
    mask = mask[ndimage.find_objects(mask.astype(int))[0]]  # the peer's time grows with the box
    adjacency = face_adjacency(mask)
    noise = np.random.default_rng(seed).standard_normal((N_MAPS, *mask.shape))
    smooth = ndimage.gaussian_filter(noise, (0, 1.3, 1.3, 1.3))  # 6 mm FWHM
    volumes = (smooth / smooth.std() * mask).astype(np.float32)
    faces = ndimage.generate_binary_structure(3, 1)

    tfce(volumes[0][mask], adjacency)
    seconds, ours = timed(lambda: [tfce(volume[mask], adjacency) for volume in volumes], repeats=3)
    peer_seconds, theirs = timed(lambda: [calculate_tfce(volume[..., None], faces) for volume in volumes])
    stepped = theirs[0][mask, 0] * np.abs(volumes[0]).max() / 100  # the peer leaves out the step's width
    yield Row(
        "TFCE",
        f"{N_MAPS} maps of {mask.sum():,} voxels at 2 mm",
        "nilearn calculate_tfce",
        peer_seconds,
        seconds,
        10,
        "One thread each. Ours is exact and includes checking the adjacency for each map; the peer's 100 steps are "
        f"off by up to {np.abs(stepped - ours[0]).max() / np.abs(ours[0]).max():.1%} of the peak.",
    )


if __name__ == "__main__":
    main(measure)
