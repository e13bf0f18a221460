import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from neuropvs.cli.boutiques import descriptor
from neuropvs.cli.commands import app

DESCRIPTOR = Path(__file__).parents[2] / "boutiques.json"


@pytest.fixture
def bosh(program, tmp_path):
    environment = os.environ | {"HOME": str(tmp_path)}
    return lambda *words: subprocess.check_output([program("bosh"), *words], text=True, env=environment)


def test_the_descriptor_is_current_and_valid(bosh):
    remedy = "Run: python -m neuropvs.cli.boutiques > boutiques.json"
    assert json.loads(DESCRIPTOR.read_text()) == json.loads(json.dumps(descriptor())), remedy
    assert bosh("validate", DESCRIPTOR).strip() == "OK"


def test_an_invocation_reaches_the_parser_unchanged(bosh, tmp_path):
    invocation = {
        "bids_dir": "my maps",
        "output_dir": "out",
        "analysis_level": "group",
        "target": ["fluid score", "age"],
        "analysis": ["pvs", "association"],
        "maps": "{subject}/*.nii.gz",
        "missing_values": ["-999", "777"],
        "smooth": 2.5,
        "folds": 5,
        "tfce": True,
        "overwrite": False,
    }
    (tmp_path / "invocation.json").write_text(json.dumps(invocation))
    text = bosh("exec", "simulate", DESCRIPTOR, "-i", tmp_path / "invocation.json")
    given = app.parse_args(shlex.split(re.search("^neuropvs (.*)", text, re.MULTILINE)[1]))[1].arguments
    design, selection = given["design"], given["selection"]
    assert (given["input"].name, given["level"], "running" in given) == ("my maps", "group", False)
    assert (design.target, design.analysis, design.folds) == (("fluid score", "age"), ("pvs", "association"), 5)
    assert (selection.maps, selection.smooth) == ("{subject}/*.nii.gz", 2.5)
    assert given["columns"].missing_values == ("-999", "777") and given["methods"].tfce
