"""The TOML file of options that --config names. This module imports nothing slow."""

from pathlib import Path

from neuropvs.errors import UsageError
from neuropvs.runtime.toml import read_toml


def read_config(path: Path) -> dict[str, object]:
    """The file's options, under their names in Python. Its sections only group them."""
    options = {}
    for key, content in read_toml(path, 'target = ["age"]').items():
        section = content if isinstance(content, dict) else {key: content}
        for spelling, value in section.items():
            name = spelling.lower().replace("-", "_")
            if name in options:
                raise UsageError(f"{path} sets one option twice.")
            options[name] = value
    return options
