"""What the report calls each method, and what kind it is. The registry of learners says both."""

from neuropvs.learners.registry import LEARNERS
from neuropvs.models.signature import SIGNATURE

# The explanations' tables have these beside the learners.
UNIVARIATE = "univariate"  # each region's own regression, whatever the correction
EXPLAINING_MODELS = {UNIVARIATE: "Univariate", "ridge": "Ridge", "lasso": "Lasso"}


def label(method: str) -> str:
    """A method's name in a table or a figure. A saved model may have a method that is not registered."""
    if method in LEARNERS:
        return LEARNERS[method].label
    if method == SIGNATURE:
        return "Weight map"
    return EXPLAINING_MODELS.get(method, method)


def in_prose(method: str) -> str:
    """A method's name within a sentence."""
    if method in LEARNERS:
        return LEARNERS[method].in_prose
    return "the weight map" if method == SIGNATURE else method


def descriptions(methods: list[str]) -> list[str]:
    """The sentences that say what these methods do, each once."""
    return list(dict.fromkeys(LEARNERS[method].description for method in methods if method in LEARNERS))


def is_univariate(method: str) -> bool:
    return method in LEARNERS and LEARNERS[method].is_univariate


def is_nonlinear(method: str) -> bool:
    return method in LEARNERS and not LEARNERS[method].is_linear and not LEARNERS[method].is_univariate


def is_tuned(method: str) -> bool:
    return method in LEARNERS and LEARNERS[method].is_tuned
