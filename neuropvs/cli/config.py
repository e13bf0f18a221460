"""--config: a TOML file whose entries become options, so that both are checked by the same parser."""

from pathlib import Path

from neuropvs.errors import UsageError
from neuropvs.runtime.toml import read_toml


def with_config(arguments: list[str]) -> list[str]:
    """The arguments, followed by the config file's options that they do not give themselves."""
    words = []
    for argument in arguments:
        words += argument.split("=", 1) if argument.startswith("--") else [argument]
    if "--config" not in words[:-1]:
        return arguments

    path = Path(words[words.index("--config") + 1])
    from_file = []
    for option, value in _read_options(path).items():
        if option not in words:
            from_file += _as_arguments(option, value)
    return [*arguments, *from_file]


def _read_options(path: Path) -> dict[str, object]:
    """The file's values by option, such as "--n-jobs". Its sections only group them."""
    options = {}
    for key, content in read_toml(path, 'target = ["age"]').items():
        section = content if isinstance(content, dict) else {key: content}
        for name, value in section.items():
            option = "--" + name.lower().replace("_", "-")
            if option in options:
                raise UsageError(f"{path} sets one option twice.")
            options[option] = value
    return options


def _as_arguments(option: str, value: object) -> list[str]:
    if isinstance(value, bool):
        return [option] if value else []
    items = value if isinstance(value, list) else [value]
    return [f"{option}={item}" for item in items]
