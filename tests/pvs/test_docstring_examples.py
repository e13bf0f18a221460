import doctest

import pytest

from neuropvs.pvs import classifier, estimator, many_targets, reference, summary, summary_fit


@pytest.mark.parametrize("module", [classifier, estimator, many_targets, reference, summary, summary_fit])
def test_the_examples_run_with_only_the_names_that_they_import(module):
    outcome = doctest.testmod(module, globs={}, verbose=False)
    assert outcome.attempted > 0
    assert outcome.failed == 0
