"""The figures folder. A manifest says which files are ours, and what each was drawn from."""

import base64
import io
import json
import warnings
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from neuropvs.report.blocks import Picture, Plot
from neuropvs.report.saved import Saved
from neuropvs.report.style import DPI, WIDTH
from neuropvs.runtime.files import fingerprint, whole_file

MANIFEST = ".manifest.json"
PNG_OPTIONS: dict[str, Any] = {"compress_level": 2, "dpi": (DPI, DPI)}
Made = tuple[list[bytes], dict[str, Any]]  # the content of each file, and facts to remember


class Drawn(NamedTuple):
    title: str
    caption: str
    source: str  # a data URL
    width: int  # per cent of the page
    stem: str


def _encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def _render(plot: Plot) -> Made:
    # A letter that Matplotlib's font lacks is a box in the PNG. The page shows the SVG, in the reader's fonts.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        drawn = plot.draw()
        figure: Figure = drawn.figure if isinstance(drawn, Picture) else drawn
        canvas: Any = figure.canvas
        canvas.draw()
        png = _encoded(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), "png", **PNG_OPTIONS)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", dpi=DPI, metadata={"Date": None, "Creator": None})
    remark = drawn.remark if isinstance(drawn, Picture) else None
    return [png, svg.getvalue()], {"remark": remark, "width": round(100 * figure.get_figwidth() / WIDTH)}


class Gallery:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.used: set[str] = set()
        try:
            self.entries = dict(json.loads((folder / MANIFEST).read_text(encoding="utf-8")))
        except (FileNotFoundError, ValueError):
            self.entries = {}

    def _write(self, name: str, content: bytes) -> None:
        self.folder.mkdir(exist_ok=True)
        with whole_file(self.folder / name) as temporary:
            temporary.write_bytes(content)

    def _save_manifest(self) -> None:
        self._write(MANIFEST, json.dumps(self.entries, indent=1).encode())

    def _free_names(self, stem: str, endings: tuple[str, ...]) -> list[str]:
        """A file that someone else put here keeps its name."""
        choices = ([f"{stem}{f'-{n}' if n > 1 else ''}{ending}" for ending in endings] for n in count(1))
        return next(names for names in choices if not any((self.folder / name).exists() for name in names))

    def _is_current(self, stem: str, source: object) -> bool:
        entry = self.entries.get(stem, {})
        return entry.get("from") == fingerprint(source) and all((self.folder / n).exists() for n in entry["files"])

    def keep(self, stem: str, endings: tuple[str, ...], source: object, make: Callable[[], Made]) -> dict[str, Any]:
        """The manifest's entry for these files, which are made only if `source` has changed."""
        if not self._is_current(stem, source):
            contents, facts = make()
            earlier = self.entries.get(stem, {}).get("files")
            names = [Path(name).name for name in earlier or self._free_names(stem, endings)]
            # Claimed first, so that a run that is killed leaves no file that the next takes for the user's.
            self.entries[stem] = {"files": names}
            self._save_manifest()
            for name, content in zip(names, contents, strict=True):
                self._write(name, content)
            self.entries[stem] |= facts | {"from": fingerprint(source)}
        self.used.add(stem)
        return dict(self.entries[stem])

    @staticmethod
    def _stem(result: Saved, plot: Plot) -> str:
        return f"{result.folder.parent.name}_{result.analysis}_{plot.name}"

    def holds(self, result: Saved, plot: Plot) -> bool:
        return self._is_current(self._stem(result, plot), result.record)

    def show(self, result: Saved, plot: Plot) -> Drawn:
        entry = self.keep(self._stem(result, plot), (".png", ".svg"), result.record, lambda: _render(plot))
        png, svg = (self.folder / name for name in entry["files"])
        if entry["remark"] is None:
            kind, content, caption = "svg+xml", svg.read_bytes(), plot.caption
        else:
            with Image.open(png) as image:  # brains as PNG would make the page several times as large
                kind, content = "jpeg", _encoded(image, "jpeg", quality=80)
            caption = f"{plot.caption} {entry['remark']}"
        source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
        return Drawn(plot.title, caption, source, entry["width"], png.stem)

    def close(self) -> None:
        """Remove our files that the page no longer shows."""
        stale = [self.entries.pop(stem) for stem in self.entries.keys() - self.used]
        for name in (name for entry in stale for name in entry["files"]):
            (self.folder / Path(name).name).unlink(missing_ok=True)
        if self.entries or stale:
            self._save_manifest()
