"""What sets one polyvertex score apart from another. `neuropvs.learners.registry` gives them their names."""

from typing import Literal, NamedTuple


class Method(NamedTuple):
    weights: Literal["univariate", "bayes", "auto", "plain"]  # "plain" is one tuned ridge, in the features' own units
    keep: float  # the share of features that keep their weight; 0 keeps the single largest
