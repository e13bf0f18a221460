"""The work folder's copy of the maps, so that no unchanged file is read twice.

A pack holds a batch of records, then an index of them by key, then the index's length. A key covers each file's
path, size and times, and the reading options. Packs appear whole and never change, so runs can share the folder.
The index and each record have a checksum, and what fails it is read from the maps again.
"""

import contextlib
import json
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from neuropvs.cohort.map_sources import stamps_of
from neuropvs.cohort.reader import Reader
from neuropvs.cohort.records import Entry, Record, Totals
from neuropvs.cohort.visits import Visit
from neuropvs.errors import DataError, NeuropvsError, raise_together
from neuropvs.runtime.checked import sealed, unsealed
from neuropvs.runtime.files import fingerprint, whole_file
from neuropvs.runtime.tasks import run_tasks

log = logging.getLogger(__name__)

VISITS_PER_PACK = 32
FOOTER_BYTES = 8


class Slot(NamedTuple):
    """A record's line in the index of its pack."""

    path: Path
    offset: int
    n_edges: int
    n_values: int
    digest: str
    totals: Totals
    problem: str
    flag: str


@dataclass(frozen=True)
class Packed:
    slot: Slot
    read_again: Callable[[], Entry | list[NeuropvsError]]

    def load(self) -> Record:
        slot = self.slot
        words = np.empty(slot.n_edges + slot.n_values, dtype=np.int32)
        with contextlib.suppress(OSError), slot.path.open("rb", buffering=0) as file:
            file.seek(slot.offset)
            file.readinto(words.data)
            record = Record(words[: slot.n_edges], words[slot.n_edges :].view(np.float32))
            if record.digest == slot.digest:
                return record
        return self._repair()

    def _repair(self) -> Record:
        """The mended bytes are those first written, so a run that shares the pack is not disturbed."""
        entry = self.read_again()
        if isinstance(entry, list) or entry.digest != self.slot.digest:
            raise DataError(f"{self.slot.path} is damaged, and its maps changed during the run. Run again.")
        log.info("A map's copy in %s was damaged, so the map was read again.", self.slot.path)
        record = entry.source.load()
        with contextlib.suppress(OSError), self.slot.path.open("r+b") as file:
            file.seek(self.slot.offset)
            _write_record(record, file)
        return record


def _write_record(record: Record, file: BinaryIO) -> None:
    file.write(record.edges.data)
    file.write(record.values.data)


def _slots(path: Path, index: dict[str, list]) -> dict[str, Slot]:
    return {
        key: Slot(path, offset, n_edges, n_values, digest, Totals(*totals), problem, flag)
        for key, (offset, n_edges, n_values, digest, totals, problem, flag) in index.items()
    }


def _read_index(path: Path) -> dict[str, Slot]:
    with contextlib.suppress(OSError, ValueError, OverflowError), path.open("rb") as file:
        file.seek(-FOOTER_BYTES, os.SEEK_END)
        length = int.from_bytes(file.read(), "little")
        file.seek(-FOOTER_BYTES - length, os.SEEK_END)
        if index := unsealed(file.read(length)):
            return _slots(path, json.loads(index))
    return {}


def _write_pack(batch: dict[str, Visit], reader: Reader, folder: Path) -> tuple[dict[str, Slot], list[NeuropvsError]]:
    path, index, errors = folder / f"{fingerprint(list(batch))}.pack", {}, []
    with whole_file(path) as temporary, temporary.open("wb") as file:
        for key, visit in batch.items():
            entry = reader.read(visit)
            if isinstance(entry, list):
                errors += entry
                continue
            record = entry.source.load()
            index[key] = [file.tell(), *map(len, record), entry.digest, entry.totals, entry.problem, entry.flag]
            _write_record(record, file)
        footer = sealed(json.dumps(index).encode())
        file.write(footer + len(footer).to_bytes(FOOTER_BYTES, "little"))
    return _slots(path, index), errors


def visit_key(visit: Visit) -> str:
    return fingerprint([[(hemi, *stamps_of(source)) for hemi, source in run.items()] for run in visit.runs])


def fetch(visits: Sequence[Visit], make_reader: Callable[[], Reader], folder: Path) -> list[Entry]:
    """Each visit's entry, reading only what `folder` lacks. It holds the records of one reader alone."""
    reader = cache(make_reader)
    folder.mkdir(parents=True, exist_ok=True)
    known = {key: slot for path in sorted(folder.glob("*.pack")) for key, slot in _read_index(path).items()}
    keys = [visit_key(visit) for visit in visits]
    absent = [(key, visit) for key, visit in zip(keys, visits, strict=True) if key not in known]
    batches = [dict(absent[start : start + VISITS_PER_PACK]) for start in range(0, len(absent), VISITS_PER_PACK)]
    results = run_tasks(_write_pack, batches, reader(), folder.absolute(), label="Reading maps") if batches else []
    log.info("Read the files of %d visits; %d more were in the work folder.", len(absent), len(keys) - len(absent))
    raise_together([error for _, errors in results for error in errors])
    for slots, _ in results:
        known |= slots

    def read(visit: Visit) -> Entry | list[NeuropvsError]:
        return reader().read(visit)

    entries = []
    for key, visit in zip(keys, visits, strict=True):
        slot = known[key]
        entries.append(Entry(Packed(slot, partial(read, visit)), slot.digest, slot.totals, slot.problem, slot.flag))
    return entries
