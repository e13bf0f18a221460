"""Results as objects: their tables, maps, models and figures, and how they are saved and loaded."""

from neuropvs.results.analyses import (
    AssociationResult,
    PVSResult,
    ReferenceResult,
    RegionsResult,
    ValidationResult,
    make_result,
)
from neuropvs.results.collection import Results
from neuropvs.results.loading import load_result, load_results
from neuropvs.results.prediction import PredictionResult
from neuropvs.results.result import Result

__all__ = [
    "AssociationResult",
    "PVSResult",
    "PredictionResult",
    "ReferenceResult",
    "RegionsResult",
    "Result",
    "Results",
    "ValidationResult",
    "load_result",
    "load_results",
    "make_result",
]
