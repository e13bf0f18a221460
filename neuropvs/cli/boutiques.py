"""The Boutiques descriptor, made from the parser: `python -m neuropvs.cli.boutiques > boutiques.json`."""

import json
from pathlib import Path
from typing import Any, get_args

from cyclopts import Argument

from neuropvs import __version__, errors
from neuropvs.cli import IO_ERROR, OUT_OF_MEMORY
from neuropvs.cli.commands import app

# The names that platforms expect of a BIDS App.
POSITIONAL_IDS = {"INPUT": "bids_dir", "OUTPUT": "output_dir", "LEVEL": "analysis_level"}
# A platform would want a File to exist, and would upload it.
FOLDERS_TO_WRITE = ("output_dir", "work_dir")
EXIT_CODES = {
    errors.UnknownLevelError.exit_code: "The level is neither group nor participant.",
    errors.NoMatchError.exit_code: "No file matches the selection.",
    errors.UsageError.exit_code: "The options are wrong.",
    errors.DataError.exit_code: "The data cannot be used.",
    errors.MissingInputError.exit_code: "An input is missing.",
    OUT_OF_MEMORY: "Memory ran out.",
    errors.CannotCreateError.exit_code: "The output cannot be created, or holds finished results.",
    IO_ERROR: "Reading or writing failed, or the Dask cluster was lost.",
}


def _id(argument: Argument) -> str:
    return POSITIONAL_IDS.get(argument.name) or argument.name.removeprefix("--").replace("-", "_")


def _type(argument: Argument) -> dict[str, Any]:
    kinds = {argument.hint, *get_args(argument.hint)}
    if argument.is_flag():
        return {"type": "Flag"}
    if kinds & {int, float}:
        return {"type": "Number", "integer": int in kinds}
    return {"type": "File" if Path in kinds and _id(argument) not in FOLDERS_TO_WRITE else "String"}


def _input(argument: Argument) -> dict[str, Any]:
    name, default, description = _id(argument), argument.field_info.default, argument.parameter.help
    # As a default-value it would always be passed, and would then override --config.
    if not argument.required and default is not False and default not in (None, ()):
        description = f"{description} Default: {' '.join(default) if isinstance(default, tuple) else default}."
    entry = {
        "id": name,
        "name": argument.name.removeprefix("--"),
        "description": description,
        "value-key": f"[{name.upper()}]",
        "optional": not argument.required,
        "command-line-flag": None if argument.required else argument.name,
        "list": Ellipsis in get_args(argument.hint) or None,
        "value-choices": ("group", "participant") if name == "analysis_level" else argument.get_choices(),
    }
    return {key: value for key, value in entry.items() if value is not None} | _type(argument)


def descriptor() -> dict[str, Any]:
    """The group and participant levels."""
    arguments = [argument for argument in app.assemble_argument_collection(parse_docstring=True) if argument.show]
    inputs = [_input(argument) for argument in arguments]
    groups: dict[str, list[str]] = {}
    for argument in arguments:
        section: Any = argument.parameter.group
        groups.setdefault(section[0].name, []).append(_id(argument))
    return {
        "name": "neuropvs",
        "tool-version": __version__,
        "description": "How well do brain maps predict behaviour, and why?",
        "schema-version": "0.5",
        "command-line": " ".join(["neuropvs", *(entry["value-key"] for entry in inputs)]),
        "inputs": inputs,
        "groups": [{"id": f"{name.lower()}_group", "name": name, "members": ids} for name, ids in groups.items()],
        "output-files": [
            {"id": "results", "name": "Results", "path-template": "[OUTPUT_DIR]", "optional": True},
            {"id": "report", "name": "Report", "path-template": "[OUTPUT_DIR]/report.html", "optional": True},
        ],
        "error-codes": [{"code": code, "description": text} for code, text in EXIT_CODES.items()],
        "tags": {"domain": ["neuroimaging", "mri"], "application-type": "bids"},
    }


if __name__ == "__main__":
    print(json.dumps(descriptor(), indent=2))
