"""Finding maps in any layout, from a pattern such as `{subject}/surf/{hemi}.thickness.fsaverage.mgh`."""

import glob
import re
from pathlib import Path

from neuropvs.cohort.visits import MapFile
from neuropvs.errors import NoMatchError, UsageError
from neuropvs.formats.names import HEMISPHERE_WORDS, hemisphere_in

FIELDS = {"subject": "[^/]+?", "session": "[^/]+?", "run": "[^/]+?", "hemi": "(?i:left|right|lh|rh|l|r)"}
WILDCARDS = {"**/": "(?:[^/]+/)*", "*": "[^/]*?", "?": "[^/]"}
_TOKEN = re.compile(r"(\{[^{}]*\}|\*\*/|\*|\?)")
_RUN = re.compile(r"(?i)(?<![a-z])run[-_]?\d+")
_SESSION = re.compile(r"(?:^|[/_])ses-([A-Za-z0-9]+)")


def compile_pattern(pattern: str) -> tuple[str, re.Pattern[str]]:
    """A glob that finds the candidates, and the expression that reads their fields."""
    if "{subject}" not in pattern:
        raise UsageError(f"--maps {pattern!r} needs {{subject}} where the participant's ID is. Put it in quotes.")
    if re.search(r"\*\{(subject|session)\}|\{(subject|session)\}\*", pattern):
        raise UsageError(
            f"--maps {pattern!r} has * right beside a field, so the field's end is unknown. Add the text between them."
        )
    wide, exact, seen = "", "", set()
    for place, token in enumerate(_TOKEN.split(pattern)):
        name = token[1:-1]
        if place % 2 == 0:
            wide, exact = wide + glob.escape(token), exact + re.escape(token)
        elif token in WILDCARDS:
            wide, exact = wide + token, exact + WILDCARDS[token]
        elif name in FIELDS:
            wide += "?*"
            exact += f"(?P={name})" if name in seen else f"(?P<{name}>{FIELDS[name]})"
            seen.add(name)
        else:
            raise UsageError(f"--maps {pattern!r} has the unknown field {token}. Use {{{'}, {'.join(FIELDS)}}} or *.")
    return wide, re.compile(exact)


def find_pattern_maps(root: Path, pattern: str) -> list[MapFile]:
    wide, exact = compile_pattern(pattern)
    found = {name.replace("\\", "/") for name in glob.glob(wide, root_dir=root, recursive=True)}  # noqa: PTH207
    prefix = "sub-" if "sub-{subject}" in pattern else ""
    files = []
    for name in sorted(found):
        match = exact.fullmatch(name) or exact.fullmatch(f"./{name}")
        companion = name.endswith(".json") or (name.endswith((".hdr", ".mat")) and f"{name[:-4]}.img" in found)
        if match is None or companion:
            continue
        fields, in_name = match.groupdict(), _SESSION.search(name)
        hemi = HEMISPHERE_WORDS[fields["hemi"].lower()] if "hemi" in fields else hemisphere_in(Path(name).name)
        session = fields.get("session") or (in_name[1] if in_name else "")
        run = fields.get("run") or "".join(sorted(set(_RUN.findall(name))))
        files.append(
            MapFile(str(root / name), prefix + fields["subject"], session.removeprefix("ses-"), run, hemi or "")
        )
    if not files:
        raise NoMatchError(f"No file in {root} matches --maps {pattern!r}. The pattern is relative to that folder.")
    _check_one_kind(files, pattern)
    return files


def _check_one_kind(files: list[MapFile], pattern: str) -> None:
    """A wildcard must not mix contrasts, which would pass unnoticed where each visit has just one file a run."""
    for entity in ("task", "contrast", "taskcontrast", "stat", "space"):
        expression = re.compile(rf"_{entity}-([A-Za-z0-9]+)[^/]*$")
        examples = {match[1]: file.path for file in files if (match := expression.search(file.path))}
        if len(examples) > 1:
            first, second, *_ = examples.values()
            raise UsageError(f"--maps {pattern!r} matches more than one {entity}: {first} and {second}. Narrow it.")
