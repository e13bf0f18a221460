"""The Boutiques descriptor, made from the parser: `neuropvs --bids-exec-spec > boutiques.json`."""

from pathlib import Path
from typing import cast, get_args

from cyclopts import App, Argument, Group

from neuropvs import __version__, errors
from neuropvs.cli import INTERNAL_ERROR, IO_ERROR

Entry = dict[str, object]  # an object in the descriptor's JSON

SPECIFICATION_VERSION = "0.1.0.dev"
# The IDs that the BIDS execution specification requires or reserves.
STANDARD_IDS = {
    "INPUT": "InputDataset",
    "OUTPUT": "OutputLocation",
    "LEVEL": "AnalysisLevel",
    "--participant-label": "SubjectLabel",
    "--session": "SessionLabel",
}
# Where the specification asks for something else than the parser has.
STANDARD_FIELDS: dict[str, Entry] = {
    "InputDataset": {
        "description": "One folder, so no order matters: BIDS derivatives, or any folder with maps or region_table.",
        "list": True,
        "max-list-entries": 1,
    },
    "AnalysisLevel": {
        "description": "dataset analyses the cohort. subject checks, parcellates and scores each person.",
        "value-choices": ("dataset", "subject"),
    },
    "SubjectLabel": {"command-line-flag": "--subject-label"},
    "SessionLabel": {"command-line-flag": "--session-label"},
}
# A platform would want a File to exist, and would upload it. An atlas may be given by its name.
NOT_FILES = ("OutputLocation", "work_dir", "atlas")
EXIT_CODES = {
    errors.UnknownLevelError.exit_code: "The level is neither group nor participant.",
    errors.NoMatchError.exit_code: "No file matches the selection.",
    errors.UsageError.exit_code: "The options are wrong.",
    errors.DataError.exit_code: "The data cannot be used.",
    errors.MissingInputError.exit_code: "An input is missing.",
    INTERNAL_ERROR: "A fault in neuropvs.",
    errors.OutOfMemoryError.exit_code: "Memory ran out.",
    errors.CannotCreateError.exit_code: "The output cannot be created, or holds finished results.",
    IO_ERROR: "Reading or writing failed, or the Dask cluster was lost.",
}


def descriptor(app: App) -> Entry:
    """The descriptor of the group and participant levels."""
    arguments = [argument for argument in app.assemble_argument_collection(parse_docstring=True) if argument.show]
    inputs = [
        *map(_input, arguments),
        _standard_flag("Help", "--help", "Show the options."),
        _standard_flag("ToolVersion", "--version", "Show the version."),
    ]
    value_keys = [str(entry["value-key"]) for entry in inputs]
    return {
        "name": "neuropvs",
        "tool-version": __version__,
        "description": "How well do brain maps predict behaviour, and why?",
        "schema-version": "0.5",
        "command-line": " ".join(["neuropvs", *value_keys]),
        "inputs": inputs,
        "groups": _groups(arguments),
        "output-files": [
            {"id": "results", "name": "Results", "path-template": "[OutputLocation]", "optional": True},
            {"id": "report", "name": "Report", "path-template": "[OutputLocation]/report.html", "optional": True},
        ],
        "error-codes": [{"code": code, "description": text} for code, text in EXIT_CODES.items()],
        "custom": {"BIDSAppSpecVersion": SPECIFICATION_VERSION},
        "tags": {"domain": ["neuroimaging", "mri"], "application-type": "bids"},
    }


def _id(argument: Argument) -> str:
    if argument.name in STANDARD_IDS:
        return STANDARD_IDS[argument.name]
    return argument.name.removeprefix("--").replace("-", "_")


def _input(argument: Argument) -> Entry:
    input_id = _id(argument)
    entry: Entry = {
        "id": input_id,
        "name": argument.name.removeprefix("--"),
        "description": _description(argument),
        "value-key": f"[{input_id}]",
        "optional": not argument.required,
        "command-line-flag": None if argument.required else argument.name,
        "list": True if Ellipsis in get_args(argument.hint) else None,
        "value-choices": argument.get_choices(),
    }
    entry.update(STANDARD_FIELDS.get(input_id, {}))
    entry.update(_type(argument))
    return {key: value for key, value in entry.items() if value is not None}


def _description(argument: Argument) -> str | None:
    """The help, with the default in words. As a default-value it would always be passed, and override --config."""
    default = argument.field_info.default
    if argument.required or default is False or default in (None, ()):
        return argument.parameter.help
    default_in_words = " ".join(default) if isinstance(default, tuple) else default
    return f"{argument.parameter.help} Default: {default_in_words}."


def _type(argument: Argument) -> Entry:
    types = {argument.hint, *get_args(argument.hint)}
    if argument.is_flag():
        return {"type": "Flag"}
    if types & {int, float}:
        return {"type": "Number", "integer": int in types}
    if Path in types and _id(argument) not in NOT_FILES:
        return {"type": "File"}
    return {"type": "String"}


def _standard_flag(input_id: str, flag: str, description: str) -> Entry:
    """A flag that the specification requires, and that the parser does not list among its arguments."""
    return {
        "id": input_id,
        "name": flag.removeprefix("--"),
        "description": description,
        "value-key": f"[{input_id}]",
        "optional": True,
        "command-line-flag": flag,
        "type": "Flag",
    }


def _groups(arguments: list[Argument]) -> list[Entry]:
    """The sections of --help."""
    members: dict[str, list[str]] = {}
    for argument in arguments:
        sections = cast(tuple[Group, ...], argument.parameter.group)  # The parser has resolved them by now.
        members.setdefault(sections[0].name, []).append(_id(argument))
    return [{"id": f"{title.lower()}_group", "name": title, "members": ids} for title, ids in members.items()]
