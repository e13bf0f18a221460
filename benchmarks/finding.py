"""Find one contrast's maps among 6,000 files, beside PyBIDS."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from bids import BIDSLayout, BIDSLayoutIndexer
from harness import Row, main, timed

from neuropvs.cohort.maps import Maps
from neuropvs.cohort.selection import Selection

PARTICIPANTS = 1000


def measure(seed):
    with TemporaryDirectory() as folder:
        root = Path(folder)
        description = {
            "Name": "x",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "x"}],
        }
        (root / "dataset_description.json").write_text(json.dumps(description))
        for number in range(seed, seed + PARTICIPANTS):
            (func := root / f"sub-{number}" / "func").mkdir(parents=True)
            for task in ("nback", "sst"):
                for stat in ("effect", "z", "variance"):
                    (func / f"sub-{number}_task-{task}_space-MNI152NLin6Asym_stat-{stat}_statmap.nii.gz").touch()

        def peer():
            layout = BIDSLayout(root, validate=False, indexer=BIDSLayoutIndexer(validate=False, index_metadata=False))
            return [path for path in layout.get(task="nback", return_type="file") if "stat-effect" in path]

        theirs, expected = timed(peer)
        ours, found = timed(lambda: Maps(root, Selection(task="nback"), None).paths, 3)
        assert sorted(found) == sorted(expected) and len(found) == PARTICIPANTS
    yield Row("Find maps", "6,000 files", "PyBIDS, metadata indexing off", theirs, ours, 50, "The same files.")


if __name__ == "__main__":
    main(measure)
