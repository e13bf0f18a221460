"""Simulated participants: their families, sites, ages, sexes and test scores."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

# The chance of each kind of family, its size, and the share of variance that its members have in common.
FAMILY_KINDS = {"single": (0.76, 1, 0.0), "siblings": (0.12, 2, 0.25), "twins": (0.12, 2, 0.5)}
AGE_RANGE = (8.0, 22.0)
AGE_EFFECT, SEX_EFFECT, SITE_EFFECT = 0.3, 0.1, 0.3  # on cognition, whose SD is 1 without them

# Each test's specific factor, its standardised loadings on g and on that factor, and its mean and SD.
BATTERY = {
    "picvocab": ("language", 0.58, 0.50, 85, 8),
    "reading": ("language", 0.58, 0.42, 91, 7),
    "listsort": ("language", 0.58, 0.25, 97, 12),
    "matrix": ("language", 0.56, 0.22, 18, 4),
    "flanker": ("flexibility", 0.44, 0.44, 94, 9),
    "cardsort": ("flexibility", 0.48, 0.52, 93, 9),
    "pattern": ("flexibility", 0.38, 0.52, 88, 14),
    "picseq": ("memory", 0.48, 0.44, 103, 12),
    "ravlt": ("memory", 0.50, 0.44, 60, 12),
    "littleman": (None, 0.50, 0.0, 60, 12),
}


class Stream(IntEnum):
    """Each source of chance has its own generator, so an option changes only what depends on it."""

    FAMILIES, SITES, LOADINGS, EFFECTS, INTERACTION, FAMILY_MAP, OWN_MAP, COGNITION, BATTERY = range(9)

    def generator(self, seed: int, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([seed, self, index])


class People(NamedTuple):
    family: np.ndarray
    kinship: np.ndarray  # the share of variance that is the family's
    site: np.ndarray
    age: np.ndarray
    is_male: np.ndarray

    @property
    def covariates(self) -> np.ndarray:
        """Age and sex, at unit variance in the population."""
        youngest, oldest = AGE_RANGE
        age = (self.age - (youngest + oldest) / 2) * math.sqrt(12) / (oldest - youngest)
        return np.column_stack([age, 2.0 * self.is_male - 1])

    def familial_noise(self, generator: np.random.Generator) -> np.ndarray:
        """A standard normal value each, alike within families."""
        common, own = generator.standard_normal((2, len(self.family)))
        return np.sqrt(self.kinship) * common[self.family] + np.sqrt(1 - self.kinship) * own


def draw_people(participants: int, sites: int, seed: int) -> People:
    """Families share a site; twins share their age and sex too."""
    generator = Stream.FAMILIES.generator(seed)
    chances, sizes, kinships = (np.array(column) for column in zip(*FAMILY_KINDS.values(), strict=True))
    kinds = generator.choice(len(chances), participants, p=chances)
    family = np.repeat(np.arange(participants), sizes[kinds])[:participants]
    is_twin = kinds[family] == list(FAMILY_KINDS).index("twins")
    takes_after = np.where(is_twin, np.searchsorted(family, family), np.arange(participants))
    age = generator.uniform(*AGE_RANGE, participants).round(1)[takes_after]
    is_male = (generator.random(participants) < 0.5)[takes_after]
    return People(family, kinships[kinds[family]], family % sites, age, is_male)


def participant_ids(participants: int) -> list[str]:
    width = max(4, len(str(participants)))
    return [f"sub-{number:0{width}d}" for number in range(1, participants + 1)]


def standardise(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def _battery(g: np.ndarray, people: People, seed: int) -> dict[str, np.ndarray]:
    generator = Stream.BATTERY.generator(seed)
    specific = {name: people.familial_noise(generator) for name in dict.fromkeys(row[0] for row in BATTERY.values())}
    scores = {}
    for test, (factor, on_g, on_factor, mean, sd) in BATTERY.items():
        error = math.sqrt(1 - on_g**2 - on_factor**2) * generator.standard_normal(len(g))
        scores[test] = (mean + sd * (on_g * g + on_factor * specific[factor] + error)).round(2)
    return scores


def behaviour_table(people: People, from_brain: np.ndarray, unexplained: float, seed: int) -> pd.DataFrame:
    """Cognition is `from_brain`, plus noise with the variance `unexplained`, plus the effects of age, sex and site."""
    site_effects = SITE_EFFECT * Stream.SITES.generator(seed).standard_normal(people.site.max() + 1)
    cognition = from_brain + math.sqrt(unexplained) * people.familial_noise(Stream.COGNITION.generator(seed))
    cognition += people.covariates @ [AGE_EFFECT, SEX_EFFECT] + site_effects[people.site]
    columns = {
        "participant_id": participant_ids(len(cognition)),
        "family_id": [f"fam{number + 1:04d}" for number in people.family],
        "site": [f"site{number + 1:02d}" for number in people.site],
        "age": people.age,
        "sex": np.where(people.is_male, "M", "F"),
        "cognition": cognition.round(5),
    }
    return pd.DataFrame(columns | _battery(standardise(cognition), people, seed))
