"""--config: a TOML file whose entries become options, so that both are checked by the same parser."""

from pathlib import Path

from neuropvs.errors import UsageError
from neuropvs.runtime.toml import read_toml


def _entries(path: Path) -> dict[str, object]:
    content = read_toml(path, 'target = ["age"]')
    # Sections only group the options.
    sections = [value if isinstance(value, dict) else {name: value} for name, value in content.items()]
    entries = [(name.lower().replace("_", "-"), value) for section in sections for name, value in section.items()]
    if len(dict(entries)) < len(entries):
        raise UsageError(f"{path} sets one option twice.")
    return dict(entries)


def with_config(arguments: list[str]) -> list[str]:
    """The arguments, followed by the config file's options that they do not give themselves."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    if "--config" not in words[:-1]:
        return arguments
    extra = []
    for name, value in _entries(Path(words[words.index("--config") + 1])).items():
        if f"--{name}" not in words and value is not False:
            values = value if isinstance(value, list) else [value]
            extra += [f"--{name}"] if value is True else [f"--{name}={item}" for item in values]
    return [*arguments, *extra]
