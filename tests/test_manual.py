"""The manual's commands and the examples run as they are written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_getting_started_and_the_python_page(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^neuropvs (.*)", (ROOT / "docs/getting-started.md").read_text(), re.MULTILINE)
    printed = [cli(*shlex.split(command), report=True) for command in commands]
    assert (
        "signal found" in printed[2]
        and "simulated data" in Path("results/report.html").read_text()
        and Path("scores/scores.tsv").exists()
    )
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(code, {})
    assert Path("from-python/report.html").exists()
    assert Path("hemi-R_weights.func.gii").exists()


@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        ("polyvertex_score.py", ["out"]),
        ("explain_your_model.py", []),
        ("simulation_study.py", ["out", "--quick"]),
        ("signal_fraction_recovery.py", ["out", "--quick"]),
    ],
)
def test_examples_run(tmp_path, script, arguments):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / script, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert list((tmp_path / "out").iterdir()) if arguments else done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
