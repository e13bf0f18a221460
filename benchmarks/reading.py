"""Read a cohort's maps, beside nibabel and nilearn. The files are written by nibabel and are in the page cache."""

from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
from harness import Row, main, timed
from nilearn.maskers import NiftiMasker

from neuropvs import BrainMap, load_cohort, write_map
from neuropvs.anatomy import standard_space
from neuropvs.runtime.threads import map_threads

N_FILES = 200


def compare(job, size, peer_name, peer, paths, target, part=N_FILES):
    """Ours is the whole of load_cohort with an empty work folder: finding, reading, the mask and the matrix."""
    pattern = "{subject}." + paths[0].name.partition(".")[2]
    load_cohort(paths[0].parent, maps=pattern, participant_label=list(map(str, range(12))))
    ours, cohort = timed(lambda: load_cohort(paths[0].parent, maps=pattern), 3)
    one_thread, expected = timed(lambda: np.array([peer(path) for path in paths[:part]]), 2)
    threaded, _ = timed(lambda: np.array(list(map_threads(peer, paths[:part]))), 2)
    np.testing.assert_array_equal(np.sort(cohort.data[:part]), np.sort(expected))
    note = "Seconds a file; equal values. Ours includes the work folder's copy, the feature mask and the matrix."
    return Row(job, size, peer_name, min(one_thread, threaded) / part, ours / N_FILES, target, note)


def measure(seed):
    rng = np.random.default_rng(seed)
    with TemporaryDirectory() as folder:
        space = standard_space("fsLR91k")
        (first,) = write_map(BrainMap(np.zeros(space.size), space), Path(folder, "template.nii.dscalar.nii"))
        first.with_name("cifti").mkdir()
        nib.load(first).to_filename(first)
        template = first.read_bytes()[: -4 * space.size]
        paths = [Path(folder, "cifti", f"{number}.dscalar.nii") for number in range(N_FILES)]
        for number, path in enumerate(paths):
            named = template.replace(b"template", b"map%05d" % number)
            path.write_bytes(named + rng.uniform(1, 2, space.size).astype("f4").tobytes())
        peer = lambda path: nib.load(path).get_fdata(dtype="f4")[0]  # noqa: E731
        yield compare("Read CIFTI", "91,282 values a file", "nibabel", peer, paths, 50, part=16)

    with TemporaryDirectory() as folder:
        space = standard_space("MNI152-2mm")
        (grid,) = space.parts

        def image(values):
            return nib.Nifti1Image(space.expand(values.astype("f4"), 0).reshape(grid.shape, order="F"), grid.affine)

        paths = [Path(folder, f"{number}.nii.gz") for number in range(N_FILES)]
        for path in paths:
            image(rng.normal(size=space.size)).to_filename(path)
        masker = NiftiMasker(image(np.ones(space.size)), reports=False, standardize=None, dtype="float32").fit()
        peer = lambda path: masker.transform(path).ravel()  # noqa: E731
        yield compare("Read NIfTI", "2 mm, gzipped", "NiftiMasker, mask given", peer, paths, 5, part=30)

    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.L.func.gii") for number in range(N_FILES)]
        for path in paths:
            nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(rng.normal(size=32492).astype("f4"))]).to_filename(path)
        yield compare("Read GIfTI", "32k a file", "nibabel", lambda path: nib.load(path).darrays[0].data, paths, 2)


if __name__ == "__main__":
    main(measure)
