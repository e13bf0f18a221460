"""From the names after --target to what is predicted."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from neuropvs.errors import DataError, NeuropvsError, UsageError
from neuropvs.evaluation.folds import label_codes
from neuropvs.evaluation.targets import Target, column_target
from neuropvs.runtime.toml import read_toml

if TYPE_CHECKING:
    from neuropvs.gfactor import GFactor

FACTOR = "g"


class Targets:
    """Plain columns, and the g-factor, which is fitted anew on each set of training rows.

    Parameters
    ----------
    names : list of str
    factor_model : path, optional
        The TOML file that defines the target g.
    """

    def __init__(self, names: Sequence[str], factor_model: Path | None = None) -> None:
        self.names = list({name.casefold(): name for name in names}.values())
        self._has_factor = factor_model is not None
        if factor_model is None:
            return
        if FACTOR not in self.names:
            raise UsageError(f"--factor-model defines the target {FACTOR}. Add it to --target.")
        self._description = read_toml(factor_model, 'memory = ["picseq", "ravlt"]')
        try:
            self._tests = list(self._new_factor_model().required_columns)
        except NeuropvsError as error:
            raise DataError(f"{factor_model}: {error}") from None

    def _new_factor_model(self) -> "GFactor":
        from neuropvs.gfactor import GFactor  # scikit-learn is slow to import

        return GFactor.from_description(self._description)

    def is_factor(self, name: str) -> bool:
        return name == FACTOR and self._has_factor

    def columns(self, *names: str) -> list[str]:
        """The table's columns behind these targets."""
        columns = []
        for name in names:
            columns += self._tests if self.is_factor(name) else [name]
        return list(dict.fromkeys(columns))

    def make(self, name: str, table: pd.DataFrame, families: np.ndarray | None = None) -> Target:
        if not self.is_factor(name):
            return column_target(name, table[name], len(table))
        scores = FactorScores(self._new_factor_model(), table[self._tests], label_codes(families, len(table)))
        return Target(name, scores)


class FactorScores:
    """Every row's g, from a factor model of the training rows alone."""

    def __init__(self, model: "GFactor", tests: pd.DataFrame, families: np.ndarray) -> None:
        self.model = model
        self.tests = tests
        self.families = families
        self.problems: list[str] = []  # of any fit so far

    def __call__(self, train: np.ndarray) -> np.ndarray:
        self.model.fit(self.tests.iloc[train], groups=self.families[train])
        self.problems += [problem for problem in self.model.problems_ if problem not in self.problems]
        return np.asarray(self.model.transform(self.tests)[FACTOR], dtype=float)


def factor_tables(target: Target, train: np.ndarray) -> dict[str, pd.DataFrame]:
    """The parameters and the fit of the factor model of these rows, if the target has one."""
    scores = target.values
    if not isinstance(scores, FactorScores):
        return {}
    scores(train)
    fit = pd.DataFrame(list(scores.model.fit_measures_.items()), columns=["measure", "value"])
    return {"factor_parameters": scores.model.parameters_, "factor_fit": fit}


def factor_problems(target: Target) -> dict[str, list[str]]:
    """For a result's summary: what went wrong in any fit of the target's factor model, if it has one."""
    scores = target.values
    return {"factor_problems": list(scores.problems)} if isinstance(scores, FactorScores) else {}
