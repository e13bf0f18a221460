import doctest

import pytest

from neuropvs import anatomy, association, gfactor, simulate

EXAMPLES = [
    example
    for package in (anatomy, association, gfactor, simulate)
    for name in package.__all__
    if callable(getattr(package, name))
    for example in doctest.DocTestFinder().find(getattr(package, name), globs={})
    if example.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_a_docstring_example_runs_with_only_its_own_imports(example):
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
