"""--config: a TOML file whose entries become options, so that both are checked by the same parser."""

from pathlib import Path

from neuropvs.workflows.config import VIEWS, read_config


def with_config(arguments: list[str]) -> list[str]:
    """The arguments, followed by the config file's options that they do not give themselves."""
    words = []
    for argument in arguments:
        words += argument.split("=", 1) if argument.startswith("--") else [argument]
    if "--config" not in words[:-1]:
        return arguments

    path = Path(words[words.index("--config") + 1])
    from_file = []
    for name, value in read_config(path).items():
        option = "--" + name.replace("_", "-")
        if option not in words and name != VIEWS:  # The views have no option. `run_analysis` reads them.
            from_file += _as_arguments(option, value)
    return [*arguments, *from_file]


def _as_arguments(option: str, value: object) -> list[str]:
    if isinstance(value, bool):
        return [option] if value else []
    items = value if isinstance(value, list) else [value]
    return [f"{option}={item}" for item in items]
