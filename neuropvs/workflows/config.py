"""The TOML file of options that --config names. This module imports nothing slow."""

from pathlib import Path

from neuropvs.errors import UsageError
from neuropvs.runtime.toml import read_toml

VIEWS = "views"


def read_config(path: Path) -> dict[str, object]:
    """The file's options, under their names in Python. Its sections only group them, but for each [views.NAME]."""
    options: dict[str, object] = {}
    for key, content in read_toml(path, 'target = ["age"]').items():
        if key.lower() == VIEWS:
            _add_options(options, {key: _view_sections(content, path)}, path)
        else:
            _add_options(options, content if isinstance(content, dict) else {key: content}, path)
    return options


def _view_sections(content: object, path: Path) -> dict[str, dict[str, object]]:
    if not isinstance(content, dict) or not content or not all(isinstance(view, dict) for view in content.values()):
        raise UsageError(f"{path}: give each view a section of its own, such as [views.thickness], with its options.")
    sections: dict[str, dict[str, object]] = {}
    for name, section in content.items():
        sections[name] = {}
        _add_options(sections[name], section, path)
    return sections


def _add_options(options: dict[str, object], section: dict[str, object], path: Path) -> None:
    for spelling, value in section.items():
        name = spelling.lower().replace("-", "_")
        if name in options:
            raise UsageError(f"{path} sets one option twice.")
        options[name] = value
