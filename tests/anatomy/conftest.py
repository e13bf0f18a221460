import nibabel as nib
import numpy as np
import pytest

from neuropvs.anatomy import load_mesh


@pytest.fixture
def save_gifti(tmp_path):
    """Write a mesh, or values on one, as Workbench wants it, and return the path."""

    def save(name, *arrays):
        is_mesh = name.endswith(".surf.gii")
        intents = ["pointset", "triangle"] if is_mesh else ["none"] * len(arrays)
        darrays = [
            nib.gifti.GiftiDataArray(array.astype(np.int32 if intent == "triangle" else np.float32), intent)
            for array, intent in zip(arrays, intents, strict=True)
        ]
        nib.save(nib.GiftiImage(darrays=darrays), tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def surface_file(save_gifti):
    return lambda mesh, kind: save_gifti(f"{mesh}.{kind}.surf.gii", *load_mesh(mesh, "L", kind))
