"""A cohort of 40 people in each kind of input, on which a whole run takes a fraction of a second."""

import numpy as np
import pandas as pd

from neuropvs import BrainMap, anatomy, write_map
from neuropvs.brain import Space, Surface, Voxels
from tests.builders import save_table

N = 40
GRID = Voxels((8, 10, 8), np.array([[-18.0, 0, 0, 63], [0, 18, 0, -98], [0, 0, 18, -55], [0, 0, 0, 1]]), code=4)
MESH = anatomy.standard_space("fsaverage3-prefix")
CORTEX = tuple(Surface(name, 32492, np.arange(400)) for name in ("CORTEX_LEFT", "CORTEX_RIGHT"))
ENTITIES = "sub-{subject}/sub-{subject}_task-a_%s_contrast-c_stat-effect_statmap%s"
LAYOUTS = {
    "gifti": (MESH, ENTITIES % ("hemi-{hemi}_space-fsaverage3", ".func.gii")),
    "cifti": (Space(CORTEX, "cifti", mesh="fsLR32k"), ENTITIES % ("space-fsLR_den-32k", ".dscalar.nii")),
    "nifti": (Space((GRID,), "nifti"), ENTITIES % ("space-MNI152NLin6Asym", ".nii.gz")),
    "masks": (Space((GRID,), "nifti"), "{subject}_lesion.nii.gz"),
}


def write_cohort(folder, kind, seed):
    """The files of one kind of input, and the paths of a map of the user's own."""
    rng = np.random.default_rng(seed)
    ids = [f"sub-{number + N * seed}" for number in range(10, 10 + N)]
    columns = {"y": rng.normal(size=N).round(3), "age": rng.uniform(20, 60, N).round(1), "code": np.arange(N) % 3}
    columns["y"][0] = 3
    ability = rng.normal(size=N)
    columns |= {name: (ability + rng.normal(size=N)).round(3) for name in ("g", "a", "b", "c")}
    table = pd.DataFrame({"participant_id": ids, "reversed_id": ids[::-1], "pair": np.arange(N) // 2, **columns})
    save_table(table, folder / "participants.tsv")
    (folder / "factor.toml").write_text('general = ["a", "b", "c"]')
    names = list(anatomy.REGION_NAMES[:12])
    regions = pd.DataFrame(rng.normal(size=(2, N, 12)).reshape(2 * N, 12).round(3) + 9, columns=names)
    regions.iloc[0, 0] = 3
    save_table(regions[:N].assign(participant_id=ids), folder / "regions.tsv")
    save_table(regions[N:].assign(participant_id=ids, y=table["age"].to_numpy()), folder / "other.tsv")
    save_table(pd.DataFrame({"column": names[:6], "region": list("uvwxyz")}), folder / "names.tsv")

    space, pattern = LAYOUTS.get(kind, LAYOUTS["gifti"])
    for name in ids if kind != "table" else ():
        values = rng.normal(size=space.size) * (rng.random(space.size) < 0.98)
        path = folder / pattern.replace("{subject}", name.removeprefix("sub-"))
        path.parent.mkdir(exist_ok=True)
        write_map(BrainMap(1.0 * (values > rng.uniform(0, 1)) if kind == "masks" else values, space), path)
    own = folder.parent / f"own{seed}" / pattern.rpartition("/")[2].replace("{subject}", "own")
    own.parent.mkdir()
    return write_map(BrainMap(1.0 * (np.arange(space.size) % 5 > 0), space), own)
