import numpy as np
import pytest

from neuropvs import PVS
from neuropvs.errors import DataError, UsageError
from neuropvs.pvs import scores
from neuropvs.pvs.many_targets import fit_scores

ESTIMATORS = {
    "pvsB": PVS(),
    "pvsB10": PVS(keep=0.1),
    "pvsU50": PVS("univariate", keep=0.5),
    "minP": PVS("univariate", keep=1e-6),
}


@pytest.mark.parametrize("shape", [(40, 70), (70, 20)])
def test_each_target_gets_what_the_estimator_gives(shape, monkeypatch):
    monkeypatch.setattr(scores, "WEIGHTS_PER_BATCH", 4500)  # two batches
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * rng.uniform(1, 5, shape[1]) + 10
    Y = X @ rng.normal(size=(shape[1], 11)) + 20 * rng.normal(size=(shape[0], 11))
    fitted = fit_scores(X, Y)
    for name, estimator in ESTIMATORS.items():
        for target in (0, 10):
            model = estimator.fit(X, Y[:, target])
            np.testing.assert_allclose(fitted.coef[name][:, target], model.coef_, atol=1e-9)
            assert fitted.intercept[name][target] == pytest.approx(model.intercept_)
            assert fitted.signal_fraction[target] == pytest.approx(model.signal_fraction_)


def test_what_it_cannot_fit_is_refused():
    X = np.random.default_rng(0).normal(size=(20, 5))
    for Y in (X[:, 0], X[1:], np.where(X > 1, np.nan, X)):
        with pytest.raises(DataError, match="a column for each target"):
            fit_scores(X, Y)
    with pytest.raises(UsageError, match="PVS-auto"):
        fit_scores(X, X, ["pvsAuto"])
