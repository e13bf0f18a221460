import tracemalloc
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from neuropvs.association import associate, benjamini_hochberg, bonferroni, permutation, tfce
from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.blocks import ArrayBlocks
from neuropvs.evaluation.permutations import Exchangeability
from neuropvs.runtime.threads import use_threads


def chain(n):
    return sparse.eye_array(n, k=1)


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(90), np.tile([1, 2, 3], 30))
    sites = groups // 30
    covariates = rng.standard_normal((180, 2))
    y = 20 + 5 * (rng.standard_normal(180) + rng.standard_normal(90)[groups] + covariates[:, 0] + sites)
    X = rng.standard_normal((180, 40)) + rng.standard_normal((90, 40))[groups]
    X[:, :5] += 0.2 * y[:, None]
    return {"X": X, "y": y, "covariates": covariates, "groups": groups, "sites": sites, "covariate_model": "linear"}


def nuisance(study):
    return np.column_stack([study["covariates"], np.eye(3)[study["sites"]]])


@pytest.mark.parametrize("families", [False, True])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_matches_statsmodels(study, families, offset):
    X = (study["X"] + offset).astype(np.float32)
    result = associate(**{**study, "X": X, "groups": study["groups"] if families else np.arange(180)})
    options = {"cov_type": "cluster", "cov_kwds": {"groups": study["groups"]}, "use_t": True} if families else {}
    models = [sm.OLS(column.astype(float), np.column_stack([study["y"], nuisance(study)])) for column in X.T]
    fits = [model.fit(**options) for model in models]
    for ours, theirs in {"beta": "params", "se": "bse", "t": "tvalues", "p_parametric": "pvalues"}.items():
        np.testing.assert_allclose(getattr(result, ours), [getattr(fit, theirs)[0] for fit in fits], rtol=1e-6)
    np.testing.assert_allclose(result.t_ols, [model.fit().tvalues[0] for model in models], rtol=1e-6)
    assert (result.n, result.df, result.robust) == (180, 89 if families else 174, families)
    assert result.p_fwe is result.tfce is result.p_tfce is result.null_max_t is result.null_max_tfce is None


def test_matches_r(reference):
    train, expected = reference("train"), reference("univariate")
    result = associate(train.filter(regex="^x"), train["y"])
    p = result.p_parametric
    for ours, theirs in [(result.t, "t"), (p, "p"), (benjamini_hochberg(p), "p_bh"), (bonferroni(p), "p_bonferroni")]:
        np.testing.assert_allclose(ours, expected[theirs], rtol=1e-8)


class DenseTest:
    """The studentised t and its two nulls, from explicit n by n matrices."""

    def __init__(self, X, y, Z, groups, sites):
        n = len(y)
        self.hat = Z @ np.linalg.pinv(Z)
        self.X, self.y = self.unit(X.astype(float)), self.unit(y)
        self.weights = np.sqrt((1 - 1 / n) / (1 - self.hat.diagonal()))
        self.same = groups[:, None] == groups
        self.n_families = len(set(groups))
        weighted = self.y * self.weights

        # The target's second moments, averaged over all that a permutation can bring to each place.
        kinds = 100 * sites + self.same.sum(axis=1)
        moments, products = np.zeros((n, n)), np.outer(weighted, weighted)
        for kind in set(kinds):
            for cells in (np.eye(n, dtype=bool), self.same & ~np.eye(n, dtype=bool)):
                if (chosen := cells & (kinds == kind)).any():
                    moments[chosen] = products[chosen].mean()
        self.permuted_variance = np.sum(self.X * (moments @ self.X), axis=0)
        fitted = np.maximum(self.hat @ weighted**2, 0.05 * np.mean(weighted**2))
        excess = np.maximum(fitted @ self.X**2 / (moments.diagonal() @ self.X**2), 1)
        self.variance = np.maximum(self.sandwich(self.y, self.X), excess * self.permuted_variance)

    def unit(self, values):
        centred = values - values.mean(axis=0)
        residual = centred - self.hat @ centred
        return residual / np.linalg.norm(residual, axis=0)

    def sandwich(self, y, X):
        scores = (y * self.weights)[:, None] * X
        return np.sum(scores * (self.same @ scores), axis=0)

    def t(self, r, variance):
        return r * np.sqrt((self.n_families - 1) / (self.n_families * variance - r**2))

    def observed(self):
        r, leaning = self.y @ self.X, self.y * np.sum(self.X**2, axis=1)
        unshifted = self.X + np.outer(self.hat @ leaning / (leaning @ self.y), r)
        return self.t(r, np.maximum(self.variance, self.sandwich(self.y, unshifted)))

    def permuted(self, order):
        y = self.unit(self.y[order])
        return self.t(y @ self.X, np.maximum(self.sandwich(y, self.X), self.permuted_variance))

    def flipped(self, signs):
        return self.t((signs * self.y * self.weights) @ self.X, self.variance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("burden", ["none", "offset", "sites", "large families", "no families"])
def test_the_statistic_and_its_nulls_match_dense_formulas(study, dtype, burden):
    study["X"][:, :5] -= 0.19 * study["y"][:, None]
    study["X"] = (study["X"] + {"offset": 1e4, "sites": 1e4 * study["sites"][:, None]}.get(burden, 0)).astype(dtype)
    mixed = np.where(study["sites"] == 0, np.arange(180) // 10, study["groups"] - 24)
    groups = study["groups"] = {"large families": mixed, "no families": np.arange(180)}.get(burden, study["groups"])
    result = associate(**study, permutations=13, adjacency=chain(40), tfce=True, seed=3)
    blocks = ArrayBlocks(study["X"])
    blocks.spans = [slice(start, start + 4) for start in range(0, 40, 4)]
    screened = associate(**study | {"X": blocks}, permutations=13, seed=3)

    dense = DenseTest(study["X"], study["y"], nuisance(study), groups, study["sites"])
    np.testing.assert_allclose(result.t_studentised, dense.observed(), rtol=1e-6)
    np.testing.assert_allclose(result.p, 2 * stats.t.sf(np.abs(dense.observed()), result.df), rtol=1e-5)
    np.testing.assert_allclose(result.tfce, tfce(result.t_studentised, chain(40)))

    exchange = Exchangeability(180, groups, study["sites"])
    orders = np.vstack([exchange.draw(8, np.random.default_rng([3, start])) for start in (0, 8)])[:13]
    streams = [np.random.default_rng([3, start, 1]) for start in (0, 8)]
    signs = np.vstack([2 * rng.integers(2, size=(8, dense.n_families), dtype=np.int8) - 1 for rng in streams])[:13]
    maps = np.array([list(map(dense.permuted, orders)), list(map(dense.flipped, signs[:, groups]))])
    enhanced = np.apply_along_axis(tfce, 2, maps, chain(40))
    for observed, null, p, nulls in [
        (result.t_studentised, result.null_max_t, result.p_fwe, maps),
        (screened.t_studentised, screened.null_max_t, screened.p_fwe, maps),
        (result.tfce, result.null_max_tfce["volume"], result.p_tfce, enhanced),
    ]:
        largest = np.abs(nulls).max(axis=2)
        assert (null > np.sort(largest).max(axis=0)).all()
        np.testing.assert_allclose(null, np.sort(largest).max(axis=0), rtol=2e-3)
        np.testing.assert_allclose(p, (1 + (largest[..., None] >= np.abs(observed)).sum(axis=1).max(axis=0)) / 14)


def test_paired_data_get_the_paired_t_and_significance_follows_it():
    rng = np.random.default_rng(0)
    person, visit = np.divmod(np.arange(60), 2)
    X = rng.standard_normal((30, 200))[person] * np.geomspace(0.1, 30, 200) + rng.standard_normal((60, 200))
    X += np.outer(visit, rng.uniform(0, 2, 200))
    result = associate(X, visit, groups=person, permutations=200)
    np.testing.assert_allclose(result.t_studentised, stats.ttest_rel(X[1::2], X[::2]).statistic, rtol=1e-9)
    by_size = np.argsort(np.abs(result.t_studentised))
    for p in (result.p_fwe, result.p_fdr, result.p_bonferroni):
        assert (np.diff(p[by_size]) <= 0).all() and p[by_size[0]] > 0.05 > p[by_size[-1]]


@given(st.integers(0, 10**6), st.sampled_from([6, 30, 400, 3000]), st.sampled_from([0, 1, 10_000]))
def test_ties_count_as_exceedances(seed, n, offset):
    # A balanced two-level target is equally related to a feature that marks one participant, however it is permuted.
    rng = np.random.default_rng(seed)
    X = np.repeat((np.arange(n) == rng.integers(n))[:, None] + offset, 3, axis=1).astype(np.float32)
    result = associate(X, 0.3 * (np.arange(n) % 2), permutations=16, adjacency=chain(3), tfce=True, seed=seed)
    assert (result.p_fwe == 1).all()
    assert (result.p_tfce == 1).all()


def test_a_perfect_fit_is_finite_and_ties_with_its_mirror_image():
    y = np.array([0.0, 0, 1, 1])
    result = associate(y[:, None].astype(np.float32), y, permutations=600, adjacency=chain(1), tfce=True)
    assert 1e6 < result.t[0] < np.inf
    assert result.p_fwe[0] == result.p_tfce[0] == pytest.approx(1 / 3, abs=0.06)


def assert_same(first, second, row=...):
    for field in fields(first):
        ours, theirs = getattr(first, field.name), getattr(second, field.name)
        if field.name == "null_max_tfce":
            ours, theirs = ours["volume"], theirs["volume"]
        if field.name in ("test", "contrasts") or theirs is None:
            assert ours == theirs
            continue
        shared = field.name in ("tested", "robust", "df", "n")
        np.testing.assert_allclose(ours if shared else ours[row], theirs, rtol=1e-5, strict=True, err_msg=field.name)


def test_each_target_gets_the_result_it_would_alone(study):
    targets = np.column_stack([study["y"], np.random.default_rng(1).standard_normal(180)])
    options = {"permutations": 140, "adjacency": chain(40), "tfce": True}
    together = associate(**{**study, "y": pd.DataFrame(targets)}, **options)
    assert (together.p_fwe[0, :5] < 0.05).all()
    for row, target in enumerate(targets.T):
        assert_same(together, associate(**{**study, "y": target}, **options), row)


def test_threads_blocks_and_batches_change_nothing_but_the_seed_does(study, monkeypatch):
    options = {"permutations": 50, "adjacency": chain(40), "tfce": True}
    with use_threads(1):
        expected = associate(**study, **options)
    blocks = ArrayBlocks(np.asfortranarray(study["X"]))
    blocks.spans = [slice(0, 7), slice(7, 8), slice(8, 40)]
    monkeypatch.setattr(permutation, "MAP_BYTES", 1)
    with use_threads(3):
        assert_same(associate(**{**study, "X": blocks}, **options), expected)
    assert not np.allclose(associate(**study, **options, seed=1).null_max_t, expected.null_max_t)


def test_the_matrix_is_neither_copied_nor_changed():
    rng = np.random.default_rng(0)
    X = rng.random((300, 100_000), dtype=np.float32) + 5
    X.flags.writeable = False
    tracemalloc.start()
    with use_threads(1):
        associate(X, rng.random(300), permutations=8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("families", [False, True])
def test_features_with_no_residual_are_not_tested(study, dtype, families):
    study["groups"] = study["groups"] if families else None
    age = study["covariates"][:, 0]
    empty = np.column_stack([0 * age, 0 * age + 0.1, 0 * age + 1e9, 3 * age, age + 1e4, 0.7 * study["sites"]])
    X = np.column_stack([empty, study["X"]]).astype(dtype)
    result = associate(**{**study, "X": X}, permutations=30, adjacency=chain(46), tfce=True)
    without = associate(**{**study, "X": X[:, 6:]}, permutations=30, adjacency=chain(40), tfce=True)
    assert result.tested.tolist() == [False] * 6 + [True] * 40
    for name in ["beta", "se", "t", "t_studentised", "tfce", "p", "p_fdr", "p_bonferroni", "p_fwe", "p_tfce"]:
        assert (getattr(result, name)[:6] == name.startswith("p")).all()
        np.testing.assert_allclose(getattr(result, name)[6:], getattr(without, name), rtol=1e-5)


def test_surface_and_volume_are_corrected_fairly_whatever_their_units(study):
    study["X"][:, 20:25] += 0.2 * study["y"][:, None]
    on_surface = np.arange(40) < 20
    options = {"adjacency": sparse.block_diag([chain(20)] * 2), "tfce": True, "on_surface": on_surface}
    plain = associate(**study, permutations=199, **options)
    rescaled = associate(**study, permutations=199, sizes=np.where(on_surface, 4096, 1), **options)
    np.testing.assert_array_equal(plain.p_tfce, rescaled.p_tfce)
    assert plain.p_tfce[2] == plain.p_tfce[22] <= 0.015
    assert list(plain.null_max_tfce) == ["surface", "volume"]


def test_the_joint_correction_is_exact_over_a_whole_permutation_set():
    maxima = np.random.default_rng(0).random((2, 200)) * [[1], [1000]]
    parts = [slice(0, 1), slice(1, 2)]
    p = np.array([permutation.family_wise_p(maxima[:, i], np.delete(maxima, i, axis=1), parts) for i in range(200)])
    assert (p <= 0.05).any(axis=1).sum() in (9, 10)
    assert (p[:, 0] <= 0.05).sum() == (p[:, 1] <= 0.05).sum()


def test_family_wise_error_holds_for_twins_at_several_sites():
    rng = np.random.default_rng(0)
    groups = np.arange(120) // 2
    sites = groups % 3
    options = {"permutations": 39, "sites": sites, "adjacency": chain(60), "tfce": True}
    smallest = []
    for seed in range(200):
        data = rng.standard_normal((60, 61))[groups] + 0.5 * rng.standard_normal((120, 61))
        data += rng.standard_normal((3, 61))[sites]
        kept = associate(data[:, 1:], data[:, 0], groups=groups, seed=seed, **options)
        free = associate(data[:, 1:], data[:, 0], seed=seed, **options)
        smallest.append([kept.p_fwe.min(), kept.p_tfce.min(), free.p_fwe.min(), free.p_tfce.min()])
    rates = (np.array(smallest) <= 0.05).mean(axis=0)
    np.testing.assert_allclose(rates[:2], 0.05, atol=0.035)
    assert (rates[2:] > 0.25).all()


def test_robust_p_values_hold_on_sparse_masks():
    rng = np.random.default_rng(0)
    lesions = rng.random((400, 5000)) < rng.uniform(0.01, 0.2, 5000)
    groups = np.arange(400) // 2
    result = associate(lesions, rng.standard_normal(200)[groups] + rng.standard_normal(400), groups=groups)
    assert 0.025 < (result.p < 0.05).mean() < 0.065
    assert result.p_bonferroni.min() > 0.05


def test_a_target_held_by_few_families_is_flagged(study):
    with pytest.warns(UserWarning, match="about 4 families"):
        associate(study["X"], np.isin(study["groups"], [0, 3, 6, 9]), groups=study["groups"])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda s: {"y": s["y"][1:]}, DataError, "one row for each"),
        (lambda s: {"y": ["a"] * 180}, DataError, "numbers only"),
        (lambda s: {"y": np.append(s["y"][1:], np.nan)}, DataError, "y holds missing"),
        (lambda s: {"X": np.where(np.arange(40) == 7, np.inf, s["X"])}, DataError, "Column 7 of X"),
        (lambda s: {"X": np.where(np.arange(40) == 9, np.nan, s["X"])}, DataError, "Column 9 of X"),
        (lambda s: {"covariates": s["covariates"] * np.nan}, DataError, "missing"),
        (lambda s: {"y": np.full(180, 0.1)}, DataError, "is constant"),
        (lambda s: {"y": np.column_stack([s["y"], s["sites"]])}, DataError, "column 1 of y .* everyone at a site"),
        (lambda s: {"y": (s["covariates"][:, 0] + 1e4).astype(np.float32)}, DataError, "explain it fully"),
        (lambda s: {"sites": np.arange(180)}, DataError, "too few"),
        (lambda s: {"groups": np.zeros(180)}, DataError, "one family"),
        (lambda s: {"permutations": -1}, UsageError, "whole number"),
        (lambda s: {"tfce": True}, UsageError, "adjacency"),
    ],
)
def test_bad_input_is_explained(study, change, error, message):
    with pytest.raises(error, match=message):
        associate(**study | change(study))


def test_no_freedom_to_permute_is_an_error():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), np.arange(1, 61))
    X, y = rng.standard_normal((len(groups), 3)), groups % 2
    assert associate(X, y, groups=groups).df == 59
    with pytest.raises(DataError, match="unchanged by permutation"):
        associate(X, y, groups=groups, permutations=100)


def test_a_result_knows_its_p_values_and_prints_briefly(study):
    result = associate(**{**study, "y": np.column_stack([study["y"], -study["y"]])}, permutations=39)
    assert list(result.p_values) == ["p", "p_fdr", "p_bonferroni", "p_parametric", "p_fwe"]
    sizes, counts = repr(result).splitlines()
    assert sizes == "Association(180 rows, 40 of 40 features tested, 2 targets)"
    assert counts.endswith("p_fwe 10")
