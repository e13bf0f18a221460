import doctest
from pathlib import Path

import numpy as np
import pytest

from neuropvs import Model, load_model

STORED = Path(__file__).parents[1] / "stored/version-1"


@pytest.fixture(scope="module")
def model():
    return load_model(STORED / "model-elasticNet.npz")


@pytest.mark.parametrize(
    ("given", "written"),
    [("", "model-elasticNet.npz"), ("new/folder", "new/folder/model-elasticNet.npz"), ("new/mine.npz", "new/mine.npz")],
)
def test_a_model_saves_to_a_folder_or_to_a_named_file(model, tmp_path, given, written):
    path = model.save(str(tmp_path / given))
    assert path == tmp_path / written
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]

    # These values lie beyond the limits at which the model clips.
    values = model.space.expand(model.mean + 10 * model.sd * np.sign(model.weights))
    loaded = load_model(path)
    assert loaded.score(values) == model.score(values)
    assert (loaded.adjustment, loaded.distribution) == (model.adjustment, model.distribution)


def test_a_model_prints_in_one_line(model):
    assert repr(model) == f"<Model: elasticNet of {model.target}, n = {model.n}, {len(model.weights)} weights>"


def test_the_example_runs():
    example = doctest.DocTestParser().get_doctest(Model.__doc__, {}, "Model", None, None)
    outcome = doctest.DocTestRunner(verbose=False).run(example)
    assert outcome.attempted and not outcome.failed
