import doctest
import inspect

import numpy as np
import pytest

from neuropvs import ElasticNet, explain

FUNCTIONS = [getattr(explain, name) for name in explain.__all__ if inspect.isfunction(getattr(explain, name))]


@pytest.mark.parametrize("documented", [ElasticNet, *FUNCTIONS], ids=lambda documented: documented.__name__)
def test_the_example_prints_what_it_shows(documented):
    example = doctest.DocTestParser().get_doctest(documented.__doc__, {}, documented.__name__, None, None)
    outcome = doctest.DocTestRunner(verbose=False).run(example)
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_a_notebook_shows_the_leading_features_only():
    X = np.random.default_rng(0).normal(size=(60, 9))
    shap = explain.shap_importance(lambda rows: rows[:, 7], X[:3], background=X[3:6])
    selection = explain.permutation_selection(X, X[:, 7], mixture=1, penalty=0.1, runs=2, folds=3)
    for result in (shap, selection):
        body = result._repr_html_().partition("<tbody>")[2]
        assert body.count("<tr>") == 5
        first_cell = body.split("<tr>")[1].split()[0]
        assert first_cell in ("<th>7</th>", "<td>7</td>")
