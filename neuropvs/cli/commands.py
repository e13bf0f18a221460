"""The commands and their options. Workflows are imported only once the options are known to be good."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Group, Parameter

from neuropvs import __version__
from neuropvs.cli.bids_apps import LEVELS, in_our_spelling, with_hyphens
from neuropvs.cli.checks import check_no_empty_value, check_whole_numbers
from neuropvs.cli.config import with_config
from neuropvs.cohort.selection import Columns, Selection
from neuropvs.cohort.view_inputs import named_views
from neuropvs.errors import UnknownLevelError
from neuropvs.workflows.applicability import check_options_apply
from neuropvs.workflows.config import VIEWS, read_config
from neuropvs.workflows.options import DesignOptions, Methods, Options, Running


def _default_shown(default: object) -> object:
    """A default as --help shows it. None shows nothing, as for a flag or an empty list."""
    if default is False or default == ():
        return None
    if isinstance(default, tuple):
        return " ".join(default)
    return default


app = App(
    name="neuropvs",
    version=__version__,
    usage="neuropvs INPUT OUTPUT group|participant [OPTIONS]\n\nneuropvs COMMAND OUTPUT [OPTIONS]",
    default_parameter=Parameter(consume_multiple=1, negative=(), show_default=_default_shown),
    help_format="plaintext",
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)


def _section(title: str) -> Parameter:
    """Makes each field of a dataclass an option, under this title in --help."""
    return Parameter(name="*", group=Group.create_ordered(title))


DESIGN = _section("Design")
MAPS = _section("Maps")
TABLES = _section("Tables")
METHODS = _section("Methods")
RUNNING = _section("Running")


def _limit_threads(n_jobs: int | None) -> None:
    """Libraries size their thread pools as they load, so this comes before importing them."""
    from neuropvs.runtime.memory import check_address_space
    from neuropvs.runtime.threads import usable_cores

    n_threads = n_jobs or usable_cores()
    check_address_space(min(n_threads, os.cpu_count() or 1))
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ[name] = str(n_threads)


@app.default
def run_analysis(
    input: Path,
    output: Path,
    level: str,
    /,
    *,
    design: Annotated[DesignOptions, DESIGN] = DesignOptions(),
    selection: Annotated[Selection, MAPS] = Selection(),
    columns: Annotated[Columns, TABLES] = Columns(),
    methods: Annotated[Methods, METHODS] = Methods(),
    running: Annotated[Running, RUNNING] = Running(),
    config: Annotated[Path | None, Parameter(group=RUNNING.group)] = None,
    verbose: Annotated[bool, Parameter(group=RUNNING.group)] = False,
) -> None:
    """How well do brain maps predict behaviour, and why?

    Parameters
    ----------
    input
        A BIDS derivatives folder, or any folder with --maps or --region-table.
    output
        Where the results go.
    level
        group analyses the cohort. participant checks, parcellates and scores each person.
    config
        A TOML file of options, which may have a section [views.NAME] for each view. Those given here come first.
    verbose
        Print every line of the log.
    """
    if level not in LEVELS:
        raise UnknownLevelError(f"The level is group or participant, not {level!r}.")
    view_sections = read_config(config).get(VIEWS) if config else None
    views = named_views(input, selection, view_sections)
    # `analyse` checks these too, but only after imports that take seconds.
    check_options_apply(
        Options(input, output, selection, columns, design, methods, running, views=views), LEVELS[level]
    )
    _limit_threads(running.n_jobs)

    from neuropvs.cli.display import display
    from neuropvs.cli.tables import show_results
    from neuropvs.workflows.analyse import analyse

    keywords = asdict(selection) | asdict(columns) | asdict(design) | asdict(methods) | asdict(running)
    with display(verbose):
        results = analyse(input, output=output, level=LEVELS[level], views=view_sections, **keywords)
    show_results(results, output)


@app.command
def simulate(
    output: Path,
    /,
    *,
    participants: int = 200,
    format: Literal["gifti", "cifti", "nifti"] | None = None,
    seed: int = 0,
    signal_fraction: float = 0.2,
    sparsity: float = 1.0,
    effects: Literal["independent", "smooth", "localised"] = "independent",
    hemisphere: Literal["L", "R"] | None = None,
    interaction: float = 0.0,
    sites: int = 4,
    space: str | None = None,
    views: tuple[Literal["maps", "connectivity", "lesions"], ...] = ("maps",),
    informative_views: int | None = None,
    nodes: int | None = None,
    conditions: tuple[str, ...] = (),
    condition_effect: float = 0.05,
    diagnoses: tuple[str, ...] = (),
) -> None:
    """Write a simulated BIDS derivatives folder, with its true map.

    Parameters
    ----------
    output
        A new or empty folder.
    participants
        The cohort's size.
    format
        By default, GIfTI, or NIfTI if there are lesions.
    seed
        Fixes everything that is drawn.
    signal_fraction
        The share of cognition's variance, after age, sex and site, that the maps explain.
    sparsity
        The share of vertices, voxels or edges that have an effect.
    effects
        How the effects lie on the brain.
    hemisphere
        Confine the effects to one hemisphere.
    interaction
        A further share of variance, from the product of two regions.
    sites
        The number of sites.
    space
        Another standard space, such as fsaverage6, fsLR32k or MNI152-2mm.
    views
        What each person has. A kind may be repeated: maps maps gives two contrasts.
    informative_views
        Only this many views, from the first on, bear on cognition. By default, all do.
    nodes
        The size of the connectivity matrices. By default, 50.
    conditions
        Each person gets a contrast map for each of these names, such as heat warmth.
    condition_effect
        The size of each condition's pattern, in SDs of a person's own map.
    diagnoses
        Adds the column diagnosis with these classes, from the highest cognition to the lowest: control patient.
    """
    from neuropvs.cli.display import display, say
    from neuropvs.simulate import simulate_cohort

    with display():
        simulate_cohort(
            output,
            participants=participants,
            format=format,
            seed=seed,
            signal_fraction=signal_fraction,
            sparsity=sparsity,
            space=space,
            effects=effects,
            hemisphere=hemisphere,
            interaction=interaction,
            sites=sites,
            views=views,
            informative_views=informative_views,
            nodes=nodes,
            conditions=conditions,
            condition_effect=condition_effect,
            diagnoses=diagnoses,
        )
    say(f"Simulated {participants} participants in {output}")


@app.command
def fit_summary(
    output: Path,
    /,
    *,
    summary: tuple[Path, ...],
    reference: Path,
    n: tuple[int, ...] = (),
    stat: Literal["t", "z"] | None = None,
    n_covariates: int | None = None,
    overwrite: bool = False,
) -> None:
    """Make PVS-B from summary statistics and a reference, with no individual data.

    Parameters
    ----------
    output
        Where the model and its maps go.
    summary
        summary.npz files, or t or z maps from another tool. Several are meta-analysed.
    reference
        A reference.npz file, which --share writes with or without a target.
    n
        The sample size behind each t or z map.
    stat
        What the maps hold, if their names do not say.
    n_covariates
        The covariate columns in the maps' models, besides the intercept. By default, none.
    overwrite
        Replace a finished model.
    """
    from neuropvs.cli.display import display
    from neuropvs.workflows.fit_summary import run_fit_summary

    with display():
        run_fit_summary(
            output, summary, reference, sizes=n, statistic=stat, n_covariates=n_covariates, overwrite=overwrite
        )


@app.command
def demo(output: Path = Path("demo"), /, *, overwrite: bool = False) -> None:
    """Simulate a cohort and analyse it.

    Parameters
    ----------
    output
        Where the simulated cohort and its results go.
    overwrite
        Replace the results of an earlier demo.
    """
    from neuropvs.cli.display import display
    from neuropvs.cli.tables import show_results
    from neuropvs.workflows.demo import run_demo

    with display():
        results = run_demo(output, overwrite)
    show_results(results, output)


def dispatch(arguments: list[str]) -> None:
    """Bring the arguments to the parser's spelling, check what it would let pass, and run their command."""
    words = [with_hyphens(argument) for argument in arguments]
    if words == ["--bids-exec-spec"]:
        from neuropvs.cli.boutiques import descriptor

        print(json.dumps(descriptor(app), indent=2))
        return

    words = in_our_spelling(words)
    words = with_config(words)
    check_whole_numbers(app, words)
    check_no_empty_value(words)
    app(words, exit_on_error=False, print_error=False)
