"""`neuropvs.analyse`: everything that the command line does, in one Python call."""

import difflib
import os
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, cast

from neuropvs.cohort.keywords import take_options
from neuropvs.cohort.selection import Columns, Selection
from neuropvs.cohort.supplied import BrainInput, Image, PhenotypeInput, split_inputs
from neuropvs.cohort.supplied_maps import is_image
from neuropvs.cohort.view_inputs import named_views
from neuropvs.errors import UnknownLevelError, UsageError
from neuropvs.evaluation.splits import Splitter
from neuropvs.models import Model
from neuropvs.results import Results
from neuropvs.workflows.applicability import check_options_apply
from neuropvs.workflows.config import VIEWS, read_config
from neuropvs.workflows.group import run_group
from neuropvs.workflows.options import DesignOptions, Methods, Options, Running, given_in
from neuropvs.workflows.session import shown_log

OPTION_CLASSES = (Selection, Columns, DesignOptions, Methods, Running)
NEED_OUTPUT = ("overwrite", "skip_report")


def analyse(
    brain: BrainInput,
    *,
    phenotype: PhenotypeInput = None,
    output: str | os.PathLike[str] | None = None,
    level: Literal["group", "participant"] = "group",
    config: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    **options: object,
) -> Results:
    """Ask how well brain maps predict behaviour, and why.

    The maps are read and joined to the tables by ID. Each analysis then runs for each target. This is the function
    that the command line calls, so the two give the same numbers.

    Parameters
    ----------
    brain : path, mapping or DataFrame
        A BIDS derivatives folder, or any folder together with `maps` or `region_table`. Or a mapping from each ID, or
        from (ID, session), to a path, a nibabel image or a nilearn `SurfaceImage`. Or regional values, indexed by ID.
        Or a mapping from the names of several views to any of those. With `conditions`, the mapping may instead be from
        each condition to its maps by ID, or from (ID, condition) to a map. Keys of (ID, session, condition) need none.
    phenotype : path, DataFrame, or a list of those, optional
        The behavioural tables. By default, those of the folder.
    output : path, optional
        Where to save each result as it is finished, and the report. A run that was cut short then resumes. Without
        it, nothing is written that outlasts the call, and `Results.save` can save later.
    level : {"group", "participant"}
        The participant level checks, parcellates and scores each person. Its tables are in `Results.participants`.
    config : path, optional
        A TOML file of options. Keywords come first.
    verbose : bool
        Whether to print every line of the log, and show progress. By default only warnings are printed.
    **options
        Any option of the command line, with `_` for `-`: `target`, `covariates`, `analysis`, `site`, `contrast`,
        `model` and so on. One value may stand for a list. `cv` also takes a scikit-learn splitter, which is given the
        families as its groups and the rows in the order of their IDs, and is refused if it parts a family.
        `model` takes a file or a `Model`, or a weight map as files or as an image.
        `views` maps each view's name to its own options, as the sections [views.NAME] of a config file do:
        ``views={"faces": {"contrast": "faces"}, "anatomy": {"folder": "freesurfer", "region_table": [...]}}``.

    Returns
    -------
    Results
        `results[target][analysis]` has the tables, maps, models and figures. A dry run gives none.

    Raises
    ------
    neuropvs.errors.UsageError
        If an option is unknown, or cannot apply to this run.
    neuropvs.errors.DataError
        If the data are ambiguous or cannot be analysed. The message names the cause.

    References
    ----------
    Zhao W et al. The Bayesian polyvertex score (PVS-B): a whole-brain phenotypic prediction framework for
    neuroimaging studies.

    Pat N et al. (2023). Explainable machine learning approach to predict and explain the relationship between
    task-based fMRI and individual differences in cognition. Cerebral Cortex.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import neuropvs
    >>> rng = np.random.default_rng(0)
    >>> ids = [f"sub-{number:03d}" for number in range(200)]
    >>> names = ["Left-Hippocampus", "Right-Hippocampus", "Left-Amygdala", "Right-Amygdala"]
    >>> regions = pd.DataFrame(rng.normal(size=(200, 4)), index=ids, columns=names)
    >>> table = pd.DataFrame({"memory": regions["Left-Hippocampus"] + rng.normal(size=200)})
    >>> results = neuropvs.analyse(regions, phenotype=table, target="memory", repeats=1)
    >>> performance = results["memory"]["pvs"].performance
    >>> performance.query("headline")[["method", "signal"]].values.tolist()
    [['combined', True]]
    """
    if level not in ("group", "participant"):
        raise UnknownLevelError(f"The level is group or participant, not {level!r}.")
    given = {name: value for name, value in options.items() if value is not None}
    if config is not None:
        given = read_config(Path(config)) | given
    verbose = bool(given.pop("verbose", False)) or verbose
    phenotype_in_config = given.pop("phenotype", None)
    if phenotype is None:
        phenotype = cast(PhenotypeInput, phenotype_in_config)
    run = _options(brain, phenotype, None if output is None else Path(output), given)
    check_options_apply(run, level)

    with ExitStack() as stack:
        stack.enter_context(shown_log(verbose))
        if run.output is None and run.running.work_dir is None:
            scratch = stack.enter_context(TemporaryDirectory(prefix="neuropvs-"))
            run = replace(run, running=replace(run.running, work_dir=Path(scratch)))
        if level == "group":
            return run_group(run)
        from neuropvs.workflows.participant import run_participants  # A group run need not import it.

        return Results([], run.output, participants=run_participants(run))


def _options(brain: BrainInput, phenotype: PhenotypeInput, output: Path | None, given: dict[str, object]) -> Options:
    """Sort the keywords into the classes of options, and check them."""
    root, table_paths, supplied = split_inputs(brain, phenotype)
    splitter = given.get("cv")
    if isinstance(splitter, Splitter):
        del given["cv"]
    elif isinstance(splitter, str | None):
        splitter = None
    else:
        raise UsageError("cv takes 'kfold', 'site' or a scikit-learn splitter. For a number of folds, use folds.")

    model = given.get("model")
    weights = _images_in(model)
    if weights:
        del given["model"]
    if isinstance(model, Model):
        del given["model"]
    else:
        model = None

    selection = take_options(Selection, given)
    supplied = supplied.with_conditions(selection.conditions)
    columns = replace(take_options(Columns, given), phenotype=table_paths)
    design = take_options(DesignOptions, given)
    methods = take_options(Methods, given)
    running = take_options(Running, given)
    views = named_views(root, selection, given.pop(VIEWS, None), supplied.views)
    if given:
        raise UsageError(_unknown_option(next(iter(given))))
    if output is None:
        _check_needs_no_output(running)
    return Options(
        root, output, selection, columns, design, methods, running, supplied, splitter, views, model, weights
    )


def _images_in(model: object) -> tuple[Image, ...]:
    """The weight map, if `model` is an image or a list of those for the hemispheres."""
    items = tuple(model) if isinstance(model, list | tuple) else (model,)
    if any(isinstance(item, Model | str | os.PathLike | None) for item in items):
        return ()
    return cast("tuple[Image, ...]", items) if all(map(is_image, items)) else ()


def _unknown_option(name: str) -> str:
    known = [option.name for kind in OPTION_CLASSES for option in fields(kind)]
    known.append(VIEWS)
    likely = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {likely[0]}?" if likely else f"It takes {', '.join(known)}."
    return f"analyse has no option {name}. {hint}"


def _check_needs_no_output(running: Running) -> None:
    for name in given_in(running):
        if name in NEED_OUTPUT:
            raise UsageError(
                f"{name} is for a run that saves its results. Give output too, or pass it to Results.save."
            )
    if running.scheduler and running.work_dir is None:
        raise UsageError("A scheduler's workers must see the matrix. Give output or work_dir, on a shared disk.")
