"""What the user said about the atlas. This module imports nothing slow, since the options need it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class AtlasChoice:
    """--atlas, with what is needed to read its files."""

    given: tuple[Path, ...]  # a bundled atlas's name, or files; empty for the default
    root: Path  # INPUT, where a relative path is also looked for
    sides: Literal["right-to-left", "left-to-right"] | None  # for a volume whose file does not say
