"""Untidy cohorts in which the maps say nothing about the target that the covariates do not."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import ndimage, special, stats

from benchmarks.studies import GRID, Simulated

N_FEATURES = int(np.prod(GRID))
USUAL = ("pvs", "association")
WITH_REGIONS = (*USUAL, "regions")
CLASSES = ("a", "b", "c")


class Null(NamedTuple):
    description: str
    simulate: Callable[[Generator], Simulated]
    analyses: tuple[str, ...] = USUAL
    is_real: bool = False  # whether it needs NEUROPVS_TEST_DATA


def fields(rng: Generator, count: int) -> np.ndarray:
    """Smooth maps of unit variance."""
    noise = rng.standard_normal((count, GRID[1], GRID[0]))
    smooth = ndimage.gaussian_filter(noise, (0, 1.2, 1.2), mode="wrap").reshape(count, -1)
    return smooth / np.sqrt(np.mean(smooth**2))


def people(rng: Generator, n: int) -> dict[str, np.ndarray]:
    return {"age": rng.uniform(8, 80, n), "sex": rng.choice(["F", "M"], n)}


def confounded(rng: Generator, table: dict, effect: np.ndarray, of_target: float, of_maps: float) -> Simulated:
    """`effect` holds these shares of the variance of the target and of an average feature."""
    effect = stats.zscore(effect)
    maps = np.sqrt(1 - of_maps) * fields(rng, len(effect)) + np.sqrt(of_maps) * np.outer(effect, fields(rng, 1))
    y = np.sqrt(1 - of_target) * rng.standard_normal(len(effect)) + np.sqrt(of_target) * effect
    return Simulated(maps, table | {"y": y}, tuple(name for name in table if name != "site"))


def curved(rng: Generator, n: int, curve: Callable[[np.ndarray], np.ndarray]) -> Simulated:
    table = people(rng, n)
    return confounded(rng, table, curve(table["age"]), 0.1, 0.05)


def age_by_sex(rng: Generator, n: int = 300) -> Simulated:
    table = people(rng, n)
    return confounded(rng, table, stats.zscore(table["age"]) * np.where(table["sex"] == "F", 1, -1), 0.05, 0.03)


def age_by_site(rng: Generator, n_sites: int, n: int = 300) -> Simulated:
    table = people(rng, n) | {"site": rng.integers(n_sites, size=n)}
    return confounded(rng, table, stats.zscore(table["age"]) * (table["site"] - (n_sites - 1) / 2), 0.1, 0.06)


def age_and_motion(rng: Generator, n: int) -> Simulated:
    table = people(rng, n) | {"motion": rng.lognormal(-1.5, 0.6, n)}
    age = stats.zscore(table["age"])
    motion = stats.zscore(np.log(table["motion"]))
    return confounded(rng, table, age**2 + motion + age * motion, 0.15, 0.08)


def age_and_education(rng: Generator, n: int) -> Simulated:
    table = people(rng, n) | {"age": 18 + rng.gamma(1.5, 10, n), "education": rng.integers(6, 21, n)}
    effect = stats.zscore(np.sqrt(table["age"] - 18)) + stats.zscore(np.minimum(table["education"], 12))
    return confounded(rng, table, effect, 0.2, 0.1)


def sites_of_other_ages(rng: Generator, n: int = 300) -> Simulated:
    site = rng.integers(5, size=n)
    table = {"age": 8 + 12 * site + rng.uniform(0, 24, n), "site": site}
    cohort = confounded(rng, table, (table["age"] - 44) ** 2, 0.3, 0.15)
    cohort.design = {"cv": "site"}
    return cohort


def variable_patients(rng: Generator, ratio: float, n: int = 300) -> Simulated:
    is_patient = rng.permutation(n) < 0.2 * n
    return Simulated(fields(rng, n) * np.where(is_patient, ratio, 1)[:, None], {"y": is_patient.astype(int)})


def masks_and_cases(rng: Generator, on_masks: float, on_diagnosis: float, n: int = 300) -> Simulated:
    """Each feature is lesioned in 2% to 15%, and 15% are cases. The arguments are age's loadings."""
    age = rng.standard_normal(n)
    masks = fields(rng, n) + on_masks * age[:, None] > np.linspace(1.1, 2.1, N_FEATURES) * np.hypot(1, on_masks)
    liability = rng.standard_normal(n) + on_diagnosis * age
    return Simulated(masks, {"age": age, "y": (liability > np.quantile(liability, 0.85)).astype(int)}, ("age",))


def skewed_regions(rng: Generator, n: int = 400) -> Simulated:
    age = rng.standard_normal(n)
    diagnosis = rng.random(n) < special.expit(2.5 * age)
    return Simulated(rng.gamma(0.4, size=(n, 20)), {"age": age, "y": diagnosis.astype(int)}, ("age",))


def spread_by(rng: Generator, spread: np.ndarray, table: dict, covariates: tuple[str, ...] = ()) -> Simulated:
    y = spread * rng.standard_normal(len(spread))
    return Simulated(spread[:, None] * fields(rng, len(spread)), table | {"y": y}, covariates)


def noisy_site(rng: Generator, n: int = 300) -> Simulated:
    site = rng.integers(4, size=n)
    return spread_by(rng, np.where(site == 0, 2, 1), {"site": site})


def noisy_old(rng: Generator, n: int = 300) -> Simulated:
    table = people(rng, n)
    return spread_by(rng, 0.6 + table["age"] / 80, table, ("age", "sex"))


def cases_by_site(rng: Generator, n: int = 300) -> Simulated:
    site = rng.integers(4, size=n)
    diagnosis = rng.random(n) < np.array([0.1, 0.3, 0.5, 0.8])[site]
    return Simulated(fields(rng, n) + fields(rng, 4)[site], {"site": site, "y": diagnosis.astype(int)})


def odd_target(rng: Generator, transform: Callable[[np.ndarray], np.ndarray], n: int = 300) -> Simulated:
    cohort = curved(rng, n, lambda age: age)
    cohort.table["y"] = transform(cohort.table["y"])
    return cohort


def related(rng: Generator, family: np.ndarray, likeness: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Maps and a target, each of which relatives share by `likeness`."""
    n = len(family)
    shared = np.column_stack([fields(rng, n), rng.standard_normal(n)])[family]
    personal = np.column_stack([fields(rng, n), rng.standard_normal(n)])
    values = (np.sqrt(likeness) * shared.T + np.sqrt(1 - likeness) * personal.T).T
    return values[:, :-1], values[:, -1]


def mixed_twins(rng: Generator, n: int = 300) -> Simulated:
    family = np.arange(n) // 2
    maps, y = related(rng, family, np.where(family % 2, 0.85, 0.3))
    return Simulated(maps, {"family_id": family, "y": y})


def relatives_across_sites(rng: Generator, n: int = 300) -> Simulated:
    family = np.arange(n) // 3
    site = rng.integers(3, size=n)
    maps, y = related(rng, family, 0.6)
    return Simulated(maps + fields(rng, 3)[site], {"family_id": family, "site": site, "y": y + site})


def dropout(rng: Generator, n_people: int = 150) -> Simulated:
    """Those who score low at the first of three visits tend not to return."""
    person, visit = np.divmod(np.arange(3 * n_people), 3)
    maps, y = related(rng, person, 0.6)
    returns = rng.random(n_people) < special.expit(2 * y[visit == 0])
    kept = (visit == 0) | returns[person]
    return Simulated(maps[kept], {"participant_id": person[kept], "session_id": visit[kept].astype(str), "y": y[kept]})


def before_and_after(rng: Generator, n_people: int = 40) -> Simulated:
    person, visit = np.divmod(np.arange(2 * n_people), 2)
    maps = 3 * fields(rng, n_people)[person] + (1 + visit[:, None]) * fields(rng, len(person))
    return Simulated(maps, {"participant_id": person, "session_id": visit.astype(str), "y": visit})


def plain(rng: Generator, n: int) -> Simulated:
    return curved(rng, n, lambda age: age)


def unequal_classes(rng: Generator, n: int, spreads: tuple[float, ...]) -> Simulated:
    """Classes of 60%, 25% and 15%, whose maps have these SDs."""
    codes = np.digitize(rng.permutation(n), [0.6 * n, 0.85 * n])
    return Simulated(fields(rng, n) * np.take(spreads, codes)[:, None], {"y": np.take(CLASSES, codes)})


def classes_by_site(rng: Generator, n: int) -> Simulated:
    """The classes differ in age and in their shares of three sites. The smallest, and one site, vary twice as much."""
    site = rng.permutation(n) % 3
    age = rng.standard_normal(n)
    liability = rng.standard_normal(n) + 0.5 * age + 0.5 * site
    codes = np.digitize(liability, np.quantile(liability, [0.6, 0.85]))
    spread = np.where(codes == 2, 2, 1) * np.where(site == 0, 2, 1)
    maps = spread[:, None] * fields(rng, n) + fields(rng, 3)[site] + 0.5 * np.outer(age, fields(rng, 1))
    return Simulated(maps, {"age": age, "site": site, "y": np.take(CLASSES, codes)}, ("age",))


def classes_of_masks(rng: Generator, n: int) -> Simulated:
    cohort = unequal_classes(rng, n, (1, 1, 1))
    cohort.maps = cohort.maps > np.linspace(0.8, 1.8, N_FEATURES)
    return cohort


def conditions(rng: Generator, n_people: int, n_conditions: int) -> Simulated:
    """People differ widely, and the fifth who lack the last condition differ most. It, and one site, are noisier."""
    person, condition = np.divmod(np.arange(n_conditions * n_people), n_conditions)
    site = person % 3
    is_last = condition == n_conditions - 1
    drops_out = person % 5 == 0
    spread = np.where(is_last, 2, 1) * np.where(site == 0, 2, 1)
    maps = 3 * fields(rng, n_people)[person] + np.outer(10 * drops_out, fields(rng, 1)) + fields(rng, 3)[site]
    maps += spread[:, None] * fields(rng, len(person))
    y = condition if n_conditions == 2 else condition.astype(str)
    kept = ~(drops_out & is_last)
    return Simulated(maps[kept], {"participant_id": person[kept], "site": site[kept], "y": y[kept]})


def conditions_by_group(rng: Generator, n_people: int) -> Simulated:
    """The conditions differ, and so do the groups. The quarter who are patients vary twice as much."""
    cohort = conditions(rng, n_people, 2)
    is_patient = cohort.table["participant_id"] % 4 == 0
    cohort.maps *= np.where(is_patient, 2, 1)[:, None]
    cohort.maps += np.outer(cohort.table["y"], fields(rng, 1)) + np.outer(is_patient, fields(rng, 1))
    cohort.table["moderator"] = is_patient.astype(int)
    return cohort


def zero_mean(rng: Generator, n: int) -> Simulated:
    """Sites and age shift the maps about a mean of zero. One site varies twice as much, and people come as twins."""
    site = np.arange(n) // 2 % 3
    age = rng.standard_normal(n)
    noise, _ = related(rng, np.arange(n) // 2, 0.5)
    shifts = fields(rng, 3)[site] + np.outer(age, fields(rng, 1))
    maps = np.where(site == 0, 2, 1)[:, None] * noise + shifts - shifts.mean(axis=0)
    return Simulated(maps, {"age": age, "site": site, "family_id": np.arange(n) // 2}, ("age",))


def heavy_tails(rng: Generator, n: int) -> Simulated:
    return Simulated(rng.lognormal(0, 0.7, (n, 1)) * fields(rng, n), {})


def main_effects(
    rng: Generator, n: int, cuts: tuple[float, ...], curve: Callable[[np.ndarray], np.ndarray]
) -> Simulated:
    """Both main effects, and sites. The last class is older and varies twice as much. With no cuts, y is a score."""
    age = rng.uniform(8, 80, n)
    site = rng.permutation(n) % 3
    y = stats.zscore(age) + 1.5 * rng.standard_normal(n)
    spread = np.where(y > np.quantile(y, max(cuts, default=0.75)), 2, 1)
    if cuts:
        y = np.digitize(y, np.quantile(y, cuts))
    maps = spread[:, None] * fields(rng, n) + fields(rng, 3)[site]
    maps += np.outer(stats.zscore(curve(age)), fields(rng, 1)) + np.outer(stats.zscore(y), fields(rng, 1))
    return Simulated(maps, {"moderator": age, "site": site, "y": np.take(CLASSES, y) if len(cuts) > 1 else y})


@cache
def _fcon1000() -> pd.DataFrame:
    table = pd.read_csv(Path(os.environ["NEUROPVS_TEST_DATA"], "fcon1000", "fcon1000.csv"))
    return table.drop_duplicates(list(table.filter(regex="^[lr]h_[GSLP].*_thickness")))


def thickness(rng: Generator, confounder: str) -> Simulated:
    table = _fcon1000().sample(600, random_state=rng)
    if confounder == "age":
        effect = np.sqrt(0.3) * stats.zscore(np.log(table["age"].to_numpy() / 25) ** 2)
    else:
        sites, names = pd.factorize(table["site"])
        effect = np.sqrt(0.1) * stats.zscore(rng.standard_normal(len(names))[sites])
    y = np.sqrt(1 - effect.var()) * rng.standard_normal(len(table)) - effect
    columns = {name: table[name].to_numpy() for name in ("age", "sex", "site")}
    maps = table.filter(regex="^[lr]h_[GSLP].*_thickness").to_numpy()
    return Simulated(maps, columns | {"y": y}, ("age", "sex") if confounder == "age" else ())


@cache
def _stroke() -> tuple[np.ndarray, np.ndarray]:
    """Masks at every sixth voxel, in order of their volume, and NIHSS."""
    folder = Path(os.environ["NEUROPVS_TEST_DATA"], "soop_lesions")
    nihss = pd.read_csv(folder / "participants.tsv", sep="\t", index_col="participant_id")["nihss"].dropna()
    paths = {name: path for name in nihss.index if (path := folder / f"NIfTI/bwsr{name}_lesion.nii.gz").exists()}
    masks = np.array([np.asarray(nibabel.load(path).dataobj)[::6, ::6, ::6].ravel() > 0 for path in paths.values()])
    volumes = masks.sum(axis=1)
    order = np.argsort(volumes, kind="stable")[np.count_nonzero(volumes == 0) :]
    return masks[order][:, masks.any(axis=0)], nihss[list(paths)].to_numpy()[order]


def shuffled_nihss(rng: Generator, n: int = 600) -> Simulated:
    """Each takes the score of another of the four people who are nearest in lesion volume."""
    masks, nihss = _stroke()
    rows = np.sort(rng.choice(len(nihss), n, replace=False))
    return Simulated(masks[rows], {"y": np.roll(nihss[rows].reshape(-1, 4), rng.integers(1, 4), axis=1).ravel()})


def squared(age: np.ndarray) -> np.ndarray:
    return (age - age.mean()) ** 2


def puberty(age: np.ndarray) -> np.ndarray:
    return special.expit((age - 18) / 3)


def late_decline(age: np.ndarray) -> np.ndarray:
    return np.exp(age / 10)


def waves(age: np.ndarray) -> np.ndarray:
    return np.sin(age / 7)


NULLS = {
    "age-squared": Null("Age² in 10% of y, 5% of maps", partial(curved, n=300, curve=squared), WITH_REGIONS),
    "age-by-sex": Null("Age by sex in 5% and 3%", age_by_sex),
    "lifespan": Null("Real thickness; a lifespan curve in y", partial(thickness, confounder="age"), WITH_REGIONS, True),
    "site": Null("Real thickness; an unnamed site in y", partial(thickness, confounder="site"), USUAL, True),
    "forest": Null("Skewed regions; diagnosis logistic in age", skewed_regions, ("association", "forest")),
    "patients-1.25": Null("20% patients, 1.25 times the SD", partial(variable_patients, ratio=1.25)),
    "patients-1.5": Null("20% patients, 1.5 times the SD", partial(variable_patients, ratio=1.5)),
    "patients-2": Null("20% patients, twice the SD", partial(variable_patients, ratio=2), WITH_REGIONS),
    "masks": Null("Masks, 15% cases", partial(masks_and_cases, on_masks=0, on_diagnosis=0)),
    "masks-age": Null("The same, with age in both", partial(masks_and_cases, on_masks=0.5, on_diagnosis=0.7)),
    "stroke": Null("Real lesions; NIHSS follows volume alone", shuffled_nihss, ("association",), True),
    "noisy-site": Null("One site has twice the SD", noisy_site),
    "noisy-old": Null("The SD doubles with age", noisy_old),
    "cases-by-site": Null("10% to 80% cases by site", cases_by_site),
    "skewed": Null("A log-normal target", partial(odd_target, transform=np.exp)),
    "ordinal": Null("An ordinal target", partial(odd_target, transform=lambda y: np.digitize(y, [0, 0.8, 1.5]))),
    "rare": Null("4% cases", partial(odd_target, transform=lambda y: (y > np.quantile(y, 0.96)).astype(int))),
    "dropout": Null("Visits with informative dropout", dropout),
    "twins": Null("Identical and fraternal twins", mixed_twins),
    "relatives": Null("Relatives across sites", relatives_across_sites),
    "paired": Null("Two visits, the second noisier", before_and_after),
    "plain-30": Null("Linear age", partial(plain, n=30)),
    "squared-40": Null("Age²", partial(curved, n=40, curve=squared), WITH_REGIONS),
    "puberty-100": Null("A step in adolescence", partial(curved, n=100, curve=puberty)),
    "decline-600": Null("An exponential decline", partial(curved, n=600, curve=late_decline)),
    "waves-2000": Null("A sine of age", partial(curved, n=2000, curve=waves)),
    "motion-80": Null("Curves of age and motion, and their product", partial(age_and_motion, n=80)),
    "motion-1000": Null("Curves of age and motion, and their product", partial(age_and_motion, n=1000)),
    "school-50": Null("A root of skewed age, and a plateau in education", partial(age_and_education, n=50)),
    "school-400": Null("A root of skewed age, and a plateau in education", partial(age_and_education, n=400)),
    "two-slopes": Null("Age acts differently at two sites", partial(age_by_site, n_sites=2)),
    "four-slopes": Null("Age acts differently at four sites", partial(age_by_site, n_sites=4)),
    "patients-60": Null("20% patients, twice the SD", partial(variable_patients, ratio=2, n=60)),
    "masks-100": Null("Masks, 15% cases, age in both", partial(masks_and_cases, on_masks=0.5, on_diagnosis=0.7, n=100)),
    "site-ages": Null("`--cv site`; age², and sites of other ages", sites_of_other_ages, ("pvs", "regions")),
    "select-curved": Null("Age²", partial(curved, n=300, curve=squared), ("selection",)),
    "select-patients": Null("20% patients, twice the SD", partial(variable_patients, ratio=2), ("selection",)),
    "bootstrap-twins": Null("Identical and fraternal twins", partial(mixed_twins, n=100), ("bootstrap",)),
}

# The tests for classes, conditions, no target and interactions. Each null is run with 40 people and with 300.
DESIGNS: dict[str, tuple[str, Callable[[Generator, int], Simulated]]] = {
    "f-small": ("F: the smallest class has twice the SD", partial(unequal_classes, spreads=(1, 1, 2))),
    "f-large": ("F: the largest class has twice the SD", partial(unequal_classes, spreads=(2, 1, 1))),
    "f-sites": ("F: classes differ in age, site and SD", classes_by_site),
    "f-masks": ("F: masks", classes_of_masks),
    "paired-t": ("Paired: people, sites and SDs differ; dropout", partial(conditions, n_conditions=2)),
    "within-f": ("F of four conditions: the same", partial(conditions, n_conditions=4)),
    "mean-sites": ("One-sample: twins, age, and a noisy site", zero_mean),
    "mean-tails": ("One-sample: everyone has their own SD", heavy_tails),
    "by-age": (
        "Diagnosis by age: age², older and noisier patients",
        partial(main_effects, cuts=(0.75,), curve=squared),
    ),
    "score-by-age": ("Score by age: an exponential decline", partial(main_effects, cuts=(), curve=late_decline)),
    "f-by-age": ("Three classes by age: age²", partial(main_effects, cuts=(0.5, 0.8), curve=squared)),
    "by-group": ("Condition by diagnosis: noisier patients", conditions_by_group),
}


def _of_size(rng: Generator, simulate: Callable[[Generator, int], Simulated], n: int) -> Simulated:
    return simulate(rng, n)


for name, (description, simulate) in DESIGNS.items():
    for size in (40, 300):
        NULLS[f"{name}-{size}"] = Null(description, partial(_of_size, simulate=simulate, n=size), ("designs",))
