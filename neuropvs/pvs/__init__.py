"""Polyvertex scores (Zhao et al.). The estimator is in `pvs.estimator`, as it needs scikit-learn."""
