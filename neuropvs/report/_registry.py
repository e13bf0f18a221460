"""The learners' words, until they have a registry of their own."""
# ruff: noqa: E501

from typing import NamedTuple


class Entry(NamedTuple):
    label: str
    in_prose: str
    description: str
    is_linear: bool
    is_univariate: bool
    is_tuned: bool


LEARNERS = {
    "pvsU": Entry("PVS-U", "PVS-U", "PVS-U weights each feature by its own association.", True, False, False),
    "pvsU50": Entry(
        "PVS-U 50%", "PVS-U 50%", "A percentage keeps that share of a score's largest weights.", True, False, False
    ),
    "pvsU10": Entry(
        "PVS-U 10%", "PVS-U 10%", "A percentage keeps that share of a score's largest weights.", True, False, False
    ),
    "pvsU1": Entry(
        "PVS-U 1%", "PVS-U 1%", "A percentage keeps that share of a score's largest weights.", True, False, False
    ),
    "pvsB": Entry(
        "PVS-B",
        "PVS-B",
        "PVS-B shrinks the associations jointly, allowing for the features' correlation and for the share of variance that is signal, which was estimated in each fold.",
        True,
        False,
        False,
    ),
    "pvsB50": Entry(
        "PVS-B 50%", "PVS-B 50%", "A percentage keeps that share of a score's largest weights.", True, False, False
    ),
    "pvsB10": Entry(
        "PVS-B 10%", "PVS-B 10%", "A percentage keeps that share of a score's largest weights.", True, False, False
    ),
    "pvsB1": Entry(
        "PVS-B 1%", "PVS-B 1%", "A percentage keeps that share of a score's largest weights.", True, False, False
    ),
    "minP": Entry("Min-p", "Min-p", "Min-p uses the most significant feature alone.", True, False, False),
    "pvsAuto": Entry(
        "PVS-auto",
        "PVS-auto",
        "PVS-auto, which is not in that paper, averages ridge fits under several priors by how well they predict within the training rows.",
        True,
        False,
        False,
    ),
    "univariateFdr": Entry(
        "Univariate, FDR",
        "univariate models (FDR)",
        "Each region that survived correction was its own univariate model, and we report their median metric.",
        True,
        True,
        False,
    ),
    "univariateBonferroni": Entry(
        "Univariate, Bonferroni",
        "univariate models (Bonferroni)",
        "Each region that survived correction was its own univariate model, and we report their median metric.",
        True,
        True,
        False,
    ),
    "ols": Entry("OLS", "OLS", "OLS regressed the target on all regions at once.", True, False, False),
    "elasticNet": Entry(
        "Elastic net", "the elastic net", "The elastic net was tuned over its mixture and penalty.", True, False, True
    ),
    "randomForest": Entry("Random forest", "the random forest", "The random forest had 500 trees.", False, False, True),
    "xgboost": Entry("XGBoost", "XGBoost", "XGBoost boosted 500 trees.", False, False, True),
    "svrLinear": Entry(
        "Linear SVR",
        "linear SVR",
        "Support vector regression (SVR) was tuned over its cost and margin, and any settings of its kernel.",
        True,
        False,
        True,
    ),
    "svrPoly": Entry(
        "Polynomial SVR",
        "polynomial SVR",
        "Support vector regression (SVR) was tuned over its cost and margin, and any settings of its kernel.",
        False,
        False,
        True,
    ),
    "svrRbf": Entry(
        "RBF SVR",
        "RBF SVR",
        "Support vector regression (SVR) was tuned over its cost and margin, and any settings of its kernel.",
        False,
        False,
        True,
    ),
}
