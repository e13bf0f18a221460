import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from tests.app.runs import ANALYSES, exit_code, start


@pytest.fixture(autouse=True)
def without_report(monkeypatch):
    monkeypatch.setitem(sys.modules, "neuropvs.report", Mock())


@pytest.fixture(scope="session")
def uninterrupted(simulated, tmp_path_factory):
    """The output of ANALYSES on one thread, with nothing going wrong. Never write to it."""
    output = tmp_path_factory.mktemp("uninterrupted")
    assert exit_code(start([simulated, output, *ANALYSES, "--n-jobs", "1"])) == 0
    return output


@pytest.fixture
def validate_bids(program, tmp_path):
    def validate(folder):
        environment = os.environ | {"DENO_DIR": str(tmp_path / "deno"), "DENO_NO_UPDATE_CHECK": "1"}
        command = [program("bids-validator-deno"), folder]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        assert done.returncode == 0 and "Summary" in done.stdout, done.stdout + done.stderr

    return validate
