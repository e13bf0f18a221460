"""Simulated participants: their families, sites, ages and sexes."""

import math
from typing import NamedTuple

import numpy as np

from neuropvs.simulate.streams import Stream


class FamilyKind(NamedTuple):
    chance: float
    size: int
    kinship: float  # the share of variance that its members have in common


SINGLE = FamilyKind(chance=0.76, size=1, kinship=0.0)
SIBLINGS = FamilyKind(chance=0.12, size=2, kinship=0.25)
TWINS = FamilyKind(chance=0.12, size=2, kinship=0.5)
FAMILY_KINDS = (SINGLE, SIBLINGS, TWINS)
YOUNGEST = 8.0
OLDEST = 22.0


class People(NamedTuple):
    """Each field has a value for each participant. Families and sites are numbered from 0."""

    family: np.ndarray
    kinship: np.ndarray  # the share of variance that is the family's
    site: np.ndarray
    age: np.ndarray
    is_male: np.ndarray

    @property
    def n_sites(self) -> int:
        return int(self.site.max()) + 1

    @property
    def covariates(self) -> np.ndarray:
        """Age and sex, as two columns with mean 0 and variance 1 in the population."""
        centred_age = self.age - (YOUNGEST + OLDEST) / 2
        standard_age = centred_age * math.sqrt(12) / (OLDEST - YOUNGEST)  # ages are uniform
        standard_sex = 2.0 * self.is_male - 1
        return np.column_stack([standard_age, standard_sex])

    def familial_noise(self, generator: np.random.Generator) -> np.ndarray:
        """Draw a standard normal value for each participant, alike within families."""
        of_family, personal = generator.standard_normal((2, len(self.family)))
        return np.sqrt(self.kinship) * of_family[self.family] + np.sqrt(1 - self.kinship) * personal

    def white_noise(self, row: int, n_values: int, seed: int) -> np.ndarray:
        """Draw standard normal values for one participant, alike within their family."""
        personal = Stream.PERSONAL_MAP.generator(seed, row).standard_normal(n_values, np.float32)
        kinship = float(self.kinship[row])
        if kinship == 0:
            return personal
        of_family = Stream.FAMILY_MAP.generator(seed, self.family[row]).standard_normal(n_values, np.float32)
        return math.sqrt(kinship) * of_family + math.sqrt(1 - kinship) * personal


def draw_people(participants: int, sites: int, seed: int) -> People:
    """Draw the participants. Families share a site; twins share their age and sex too."""
    generator = Stream.FAMILIES.generator(seed)
    chances = np.array([kind.chance for kind in FAMILY_KINDS])
    sizes = np.array([kind.size for kind in FAMILY_KINDS])
    kinships = np.array([kind.kinship for kind in FAMILY_KINDS])

    # As many families as participants are always enough. The members that are left over are dropped.
    kind_of_family = generator.choice(len(FAMILY_KINDS), participants, p=chances)
    family = np.repeat(np.arange(participants), sizes[kind_of_family])[:participants]
    kind_of_person = kind_of_family[family]

    age = generator.uniform(YOUNGEST, OLDEST, participants).round(1)
    is_male = generator.random(participants) < 0.5
    is_twin = kind_of_person == FAMILY_KINDS.index(TWINS)
    first_of_family = np.searchsorted(family, family)
    takes_after = np.where(is_twin, first_of_family, np.arange(participants))
    return People(
        family=family,
        kinship=kinships[kind_of_person],
        site=family % sites,
        age=age[takes_after],
        is_male=is_male[takes_after],
    )


def participant_ids(participants: int) -> list[str]:
    """Number the participants from sub-0001, all with as many digits."""
    width = max(4, len(str(participants)))
    return [f"sub-{number:0{width}d}" for number in range(1, participants + 1)]
