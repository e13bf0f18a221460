"""Simulated cognition, and a battery of tests of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.simulate.people import People, participant_ids
from neuropvs.simulate.streams import Stream

# On cognition, whose SD is 1 without them.
AGE_EFFECT = 0.3
SEX_EFFECT = 0.1
SITE_EFFECT = 0.3


class BatteryTest(NamedTuple):
    """One test: its specific factor, its standardised loadings on g and on that factor, and its scale."""

    factor: str | None
    on_g: float
    on_factor: float
    mean: float
    sd: float


BATTERY = {
    "picvocab": BatteryTest("language", on_g=0.58, on_factor=0.50, mean=85, sd=8),
    "reading": BatteryTest("language", on_g=0.58, on_factor=0.42, mean=91, sd=7),
    "listsort": BatteryTest("language", on_g=0.58, on_factor=0.25, mean=97, sd=12),
    "matrix": BatteryTest("language", on_g=0.56, on_factor=0.22, mean=18, sd=4),
    "flanker": BatteryTest("flexibility", on_g=0.44, on_factor=0.44, mean=94, sd=9),
    "cardsort": BatteryTest("flexibility", on_g=0.48, on_factor=0.52, mean=93, sd=9),
    "pattern": BatteryTest("flexibility", on_g=0.38, on_factor=0.52, mean=88, sd=14),
    "picseq": BatteryTest("memory", on_g=0.48, on_factor=0.44, mean=103, sd=12),
    "ravlt": BatteryTest("memory", on_g=0.50, on_factor=0.44, mean=60, sd=12),
    "littleman": BatteryTest(None, on_g=0.50, on_factor=0.0, mean=60, sd=12),
}


def standardise(values: np.ndarray) -> np.ndarray:
    """Give `values` mean 0 and SD 1 in this sample."""
    return (values - values.mean()) / values.std()


def behaviour_table(people: People, from_brain: np.ndarray, noise_variance: float, seed: int) -> pd.DataFrame:
    """Draw cognition and the tests, and put them in a table with who each participant is.

    Cognition is `from_brain`, plus noise, plus the effects of age, sex and site.
    """
    noise = people.familial_noise(Stream.COGNITION.generator(seed))
    site_effects = SITE_EFFECT * Stream.SITES.generator(seed).standard_normal(people.n_sites)
    from_covariates = people.covariates @ [AGE_EFFECT, SEX_EFFECT] + site_effects[people.site]
    cognition = from_brain + math.sqrt(noise_variance) * noise + from_covariates

    columns = {
        "participant_id": participant_ids(len(cognition)),
        "family_id": [f"fam{number + 1:04d}" for number in people.family],
        "site": [f"site{number + 1:02d}" for number in people.site],
        "age": people.age,
        "sex": np.where(people.is_male, "M", "F"),
        "cognition": cognition.round(5),
    }
    test_scores = _draw_battery(standardise(cognition), people, seed)
    return pd.DataFrame(columns | test_scores)


def diagnoses_from(cognition: pd.Series, names: Sequence[str]) -> np.ndarray:
    """Cut the cohort into equal parts by cognition. The first name goes to those in whom it is highest."""
    ranks = cognition.rank(method="first", ascending=False).to_numpy(dtype=int) - 1
    return np.array(names)[ranks * len(names) // len(ranks)]


def _draw_battery(g: np.ndarray, people: People, seed: int) -> dict[str, np.ndarray]:
    """Draw each test's scores from a bifactor model whose general factor is `g`."""
    generator = Stream.BATTERY.generator(seed)
    factors = dict.fromkeys(test.factor for test in BATTERY.values())
    factor_scores = {factor: people.familial_noise(generator) for factor in factors}

    test_scores = {}
    for name, test in BATTERY.items():
        error_sd = math.sqrt(1 - test.on_g**2 - test.on_factor**2)
        error = error_sd * generator.standard_normal(len(g))
        standard_score = test.on_g * g + test.on_factor * factor_scores[test.factor] + error
        test_scores[name] = (test.mean + test.sd * standard_score).round(2)
    return test_scores
