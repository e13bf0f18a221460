"""Every option of a run. This module imports nothing slow, since `--help` needs it."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal, get_args

from neuropvs.cohort.selection import Columns, Selection
from neuropvs.cohort.supplied import Supplied
from neuropvs.errors import UsageError
from neuropvs.workflows.atlas_choice import AtlasChoice

Analysis = Literal["pvs", "association", "regions"]
PVSMethod = Literal["pvsU", "pvsU50", "pvsU10", "pvsU1", "pvsB", "pvsB50", "pvsB10", "pvsB1", "minP", "pvsAuto"]
Algorithm = Literal[
    "univariateFdr",
    "univariateBonferroni",
    "ols",
    "elasticNet",
    "randomForest",
    "xgboost",
    "svrLinear",
    "svrPoly",
    "svrRbf",
]
Explainer = Literal["importance", "selection", "ale", "interactions", "none"]
UNTUNED = {"univariateFdr", "univariateBonferroni", "ols"}
NON_LINEAR = {"randomForest", "xgboost", "svrPoly", "svrRbf"}
# The analyses to which an option applies. Those that are not listed apply to all.
ANALYSES_OF: dict[str, tuple[str, ...]] = {
    "folds": ("pvs", "regions"),
    "cv": ("pvs", "regions"),
    "permutations": ("pvs", "association", "regions", "validation"),
    "pvs_methods": ("pvs",),
    "learning_curve": ("pvs",),
    "tfce": ("association",),
    "atlas": ("regions", "association", "validation"),
    **dict.fromkeys(("algorithms", "explain", "compare_map", "search", "protocol"), ("regions",)),
}
ASSOCIATION_PERMUTATIONS = 1000
MOST_FOLDS = 200
MOST_JOBS = 4096
MOST_PERMUTATIONS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Design:
    target: tuple[str, ...] = ()
    """The columns to predict. With --factor-model, g is one too."""
    analysis: tuple[Analysis, ...] = ("pvs",)
    """Polyvertex scores, vertex-wise tests, or the regional models with their explanations."""
    covariate_model: Literal["flexible", "linear"] = "flexible"
    """With flexible, covariates get as many curves and products as the cohort's size allows. The papers use linear."""
    global_measure: Literal["keep", "remove"] | None = None
    """Lesion volume, or else the map's mean. By default it is removed only for association on masks."""
    folds: int = 10
    """The number of cross-validation folds."""
    cv: Literal["kfold", "site"] = "kfold"
    """With site, whole sites are held out."""
    seed: int = 0
    """Fixes folds, permutations and bootstrap draws."""


@dataclass(frozen=True, kw_only=True)
class Methods:
    pvs_methods: tuple[PVSMethod, ...] = ()
    """By default, the paper's nine, and pvsAuto where it is cheap."""
    permutations: int | None = None
    """For every test. By default 1,000 for association, 999 for regions and saved models, and up to 199 for PVS."""
    tfce: bool = False
    """Also test with threshold-free cluster enhancement."""
    algorithms: tuple[Algorithm, ...] = ()
    """The regional models to compare. By default, all nine."""
    explain: tuple[Explainer, ...] = ()
    """The explanations of the regional models. By default, all."""
    atlas: tuple[Path, ...] = ()
    """destrieux (the default) or desikan, each with ASEG; or your own annot, label.gii, dlabel or label volume."""
    compare_map: tuple[Path, ...] = ()
    """An outside map to rank-correlate with importance. For GIfTI, give a file for each hemisphere."""
    factor_model: Path | None = None
    """A TOML file that defines the target g from several tests."""
    search: Literal["fast", "paper"] = "fast"
    """How the regional models are tuned. The paper's full grids can take days."""
    protocol: Literal["default", "paper"] = "default"
    """With paper, outliers are dropped rather than clipped, and the test set is scaled by itself."""
    share: bool = False
    """Write summary statistics and a reference, from which others can make PVS-B. They are not anonymous."""
    learning_curve: bool = False
    """Also measure prediction at smaller training sizes."""
    model: Path | None = None
    """A saved model: score participants with it or, at the group level, validate it."""

    @property
    def association_permutations(self) -> int:
        return ASSOCIATION_PERMUTATIONS if self.permutations is None else self.permutations


@dataclass(frozen=True, kw_only=True)
class Running:
    n_jobs: int | None = None
    """Threads in all. By default, what the CPU affinity and the cgroup allow."""
    memory_gb: float | None = None
    """Larger matrices stream from disk. By default, the memory that is available."""
    work_dir: Path | None = None
    """Holds a copy of the maps and finished steps. By default, OUTPUT/work."""
    scheduler: str | None = None
    """The address of a Dask scheduler to spread the work over."""
    dry_run: bool = False
    """Show who would be analysed, with estimates of time and memory, and write nothing."""
    skip_report: bool = False
    """Write no report, as in all but the last of many runs that share an OUTPUT."""
    overwrite: bool = False
    """Replace finished results."""


def _given(options: Design | Methods | Columns) -> list[str]:
    return [field.name for field in fields(options) if getattr(options, field.name) != field.default]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Options:
    input: Path
    output: Path
    selection: Selection
    columns: Columns
    design: Design
    methods: Methods
    running: Running
    supplied: Supplied = field(default_factory=Supplied)

    def __post_init__(self) -> None:
        design, methods, running = self.design, self.methods, self.running
        permutations = methods.association_permutations
        rules = {
            f"--folds must be from 2 to {MOST_FOLDS:,}.": 2 <= design.folds <= MOST_FOLDS,
            "--seed must be from 0 to 2147483647.": 0 <= design.seed < 2**31,
            f"--permutations must be from 0 to {MOST_PERMUTATIONS:,}.": 0 <= permutations <= MOST_PERMUTATIONS,
            "--region-names needs --region-table.": self.selection.reads_tables or not self.selection.region_names,
            "--tfce needs permutations.": not methods.tfce or permutations,
            "--smooth must be from 0 to 100 mm.": 0 <= (self.selection.smooth or 0) <= 100,
            f"--n-jobs must be from 1 to {MOST_JOBS:,}.": running.n_jobs is None or 1 <= running.n_jobs <= MOST_JOBS,
            "--memory-gb must be above 0.": running.memory_gb is None or running.memory_gb > 0,
            "--protocol paper scales the test part by its own targets, so it cannot go with --cv site.": (
                methods.protocol != "paper" or design.cv != "site"
            ),
            "--explain none cannot go with other explanations.": "none" not in methods.explain
            or len(set(methods.explain)) == 1,
            "--model validates a saved model: leave out --analysis and --share.": not methods.model
            or (design.analysis == ("pvs",) and not methods.share),
        }
        if broken := [message for message, holds in rules.items() if not holds]:
            raise UsageError(" ".join(broken))

    def check_level(self, level: str) -> None:
        """Refuse an option that this level, or these analyses, would ignore."""
        problems = self._group_problems() if level == "group" else self._participant_problems()
        if problems:
            raise UsageError(" ".join(problems))

    def _participant_problems(self) -> list[str]:
        of_group = [*_given(self.design), *(name for name in _given(self.methods) if name not in ("atlas", "model"))]
        of_group += [name for name in _given(self.columns) if name in ("covariates", "categorical", "family")]
        return [f"{_flag(name)} is for the group level." for name in of_group]

    def _group_problems(self) -> list[str]:
        if not self.design.target and ("analysis" in _given(self.design) or not self.methods.share):
            return ["The group level needs --target COLUMN."]
        problems = []
        for name in (*_given(self.design), *_given(self.methods)):
            if name in ANALYSES_OF and not set(ANALYSES_OF[name]) & set(self.analyses):
                choices = " or ".join(analysis for analysis in ANALYSES_OF[name] if analysis != "validation")
                also = ", and no --model" if self.methods.model else "" if self.design.target else ", and --target"
                problems.append(f"{_flag(name)} needs --analysis {choices}{also}.")
        return problems or self._algorithm_problems()

    def _algorithm_problems(self) -> list[str]:
        """Options that need a kind of algorithm."""
        algorithms = set(self.methods.algorithms or get_args(Algorithm))
        is_tuned = "regions" in self.analyses and bool(algorithms - UNTUNED)
        has_folds = is_tuned or ("pvs" in self.analyses and self.design.cv == "kfold")
        rules = {
            "--folds has no folds to set: whole sites are held out, or no algorithm is tuned.": (
                has_folds or "folds" not in _given(self.design)
            ),
            "--search needs a model that is tuned in --algorithms.": is_tuned or self.methods.search == "fast",
            "--explain interactions needs a non-linear model in --algorithms.": (
                algorithms & NON_LINEAR or "interactions" not in self.methods.explain
            ),
            "--explain selection needs a univariate model, OLS or the elastic net in --algorithms.": (
                algorithms & {*UNTUNED, "elasticNet"} or "selection" not in self.methods.explain
            ),
        }
        return [message for message, holds in rules.items() if not holds]

    @property
    def analyses(self) -> tuple[str, ...]:
        """What runs for each target. Summary statistics are part of the association analysis."""
        if self.methods.model:
            return ("validation",)
        if self.methods.share and not self.design.target:
            return ("reference",)
        return tuple(dict.fromkeys([*self.design.analysis, *(["association"] if self.methods.share else [])]))

    @property
    def atlas_choice(self) -> AtlasChoice:
        return AtlasChoice(self.methods.atlas, self.input, self.selection.sides)

    @property
    def work_dir(self) -> Path:
        return (self.running.work_dir or self.output / "work").absolute()
