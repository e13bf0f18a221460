"""The container's conditions: an installed wheel that is read-only, an unknown user, no home and no network."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import warnings
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from neuropvs.simulate import simulate_cohort
from tests.app.runs import WITHOUT_REPORT

CHECKOUT = Path(__file__).parents[2]
STRANGER = "48213"
PIP = [sys.executable, "-m", "pip", "--quiet"]
# Compiling from cold takes a while, so the checkout's kernels are reused: only those that `compile` asks for.
LIST_KERNELS = """
import sys
from neuropvs.workflows.compile import main
def note(event, arguments):
    if event in ("open", "os.rename"):
        print(*(path for path in arguments[:2] if str(path).endswith(".kernel")))
sys.addaudithook(note)
main()
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="containers run Linux")


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def works(*command, **options):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True, **options).returncode == 0


@pytest.fixture(scope="module")
def place():
    """pytest's own folders are closed to other users."""
    with TemporaryDirectory(prefix="neuropvs-installed-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def source(place):
    """A git repository of what .dockerignore lets into the image."""
    folder = place / "source"
    folder.mkdir()
    for name in (line[1:] for line in (CHECKOUT / ".dockerignore").read_text().splitlines() if line.startswith("!")):
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(CHECKOUT / name, folder)
    shutil.copy(CHECKOUT / ".gitignore", folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy the source"]):
        subprocess.run([*git, *words], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def wheel(place, source):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", place, source], check=True)
    return next(place.glob("neuropvs-*.whl"))


def install(requirement, folder):
    subprocess.run([*PIP, "install", "--no-deps", "--target", folder, requirement], check=True)
    return folder


@pytest.fixture(scope="module")
def installed(place, wheel):
    folder = install(wheel, place / "installed")
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    for path in (CHECKOUT / "neuropvs").rglob("*.kernel"):
        shutil.copy(path, folder / path.relative_to(CHECKOUT))
    environment |= {"PYTHONPATH": str(folder), "OPENBLAS_NUM_THREADS": "1", "XDG_CACHE_HOME": os.devnull}
    used = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_REPORT + LIST_KERNELS], cwd=place, env=environment, text=True
    )
    for path in folder.rglob("*.kernel"):
        if str(path) not in used.splitlines():
            path.unlink()
    subprocess.run(["chmod", "-R", "a=rX", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def confined(place, installed):
    """Run the installed command in a folder of its own, and return that folder and what was printed."""
    scratch = place / "scratch"
    scratch.mkdir()
    environment = {
        "HOME": str(installed),
        "TMPDIR": str(scratch),
        "PATH": os.defpath,
        "PYTHONPATH": f"{installed}:{sysconfig.get_path('purelib')}",
        "LOKY_MAX_CPU_COUNT": "1",
    }
    is_root, python = os.geteuid() == 0, sys.executable
    prefix = ["unshare", "--net"] if is_root else ["unshare", "--net", "--map-current-user"]
    if not works(*prefix, "true"):
        warnings.warn("This user may not make a network namespace, so the network stays on.", stacklevel=1)
        prefix = []
    if is_root:
        stranger = ["setpriv", "--reuid", STRANGER, "--regid", STRANGER, "--clear-groups", "env"]
        pythons = (python, f"/usr/bin/python3.{sys.version_info.minor}")
        if able := [one for one in pythons if works(*stranger, one, "-Sc", "import numba", env=environment, cwd=place)]:
            prefix, python = prefix + stranger, able[0]
            os.chown(scratch, int(STRANGER), int(STRANGER))
        else:
            warnings.warn("No other user can reach this Python, so the test runs as root.", stacklevel=1)

    def run(*arguments):
        kernels = set(place.rglob("*.kernel"))
        # Without `site`, the editable install of the checkout cannot be found.
        command = [*prefix, python, "-S", installed / "bin/neuropvs", *arguments]
        done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert set(place.rglob("*.kernel")) == kernels, "neuropvs.workflows.compile leaves out a kernel"
        return scratch, done.stdout

    return run


def test_the_wheel_holds_every_module_atlas_and_template(source, wheel):
    wanted = {f"neuropvs/{name}" for name in contents(source / "neuropvs")}
    wanted |= {f"neuropvs/atlases/{name}" for name in contents(source / "atlases")}
    assert any("/templates/" in name for name in wanted) and any("/data/" in name for name in wanted)
    with zipfile.ZipFile(wheel) as archive:
        assert wanted <= set(archive.namelist())


def test_a_git_url_installs_the_same_files(place, source, installed):
    from_git = install(f"git+{source.as_uri()}", place / "from-git")
    for part in ("neuropvs", "bin"):
        assert contents(from_git / part) == contents(installed / part) != {}


def test_compile_reaches_every_kernel(installed):
    """A kernel that another calls is compiled into it."""
    kernels = {
        (path.stem, node.name): {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        for path in installed.rglob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if any(ast.unparse(mark).endswith("kernel") for mark in getattr(node, "decorator_list", ()))
    }
    outermost = {f"{module}.{name}" for module, name in kernels if not any(name in uses for uses in kernels.values())}
    assert outermost and outermost <= {path.name.split("-")[0] for path in installed.rglob("*.kernel")}


def test_the_demo_runs_all_three_analyses(confined, validate_bids):
    scratch, text = confined("demo", "demo")
    for analysis in ("pvs", "association", "regions"):
        assert f"cognition, {analysis} (n = " in text
        assert (scratch / "demo/group/cognition" / analysis / "run.json").exists()
    assert (scratch / "demo/report.html").exists() and list(scratch.glob("demo/figures/*.svg"))
    validate_bids(scratch / "demo")


def test_a_read_only_cohort_of_volumes_streams_from_disk(place, confined):
    cohort = simulate_cohort(place / "volumes", 30, "nifti")
    subprocess.run(["chmod", "-R", "a=rX", cohort], check=True)
    options = ["--analysis", "association", "--tfce", "--permutations", "20", "--memory-gb", "0.1"]
    scratch, text = confined(cohort, "volumes", "group", "--target", "cognition", *options)
    assert "streamed from disk" in text and len(list(scratch.glob("volumes/group/*/*/run.json"))) == 1
