"""Folds, covariate removal, permutations, metrics and the bootstrap."""
