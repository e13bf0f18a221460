"""Synthetic cohorts with a known tie between brain and behaviour."""

from neuropvs.simulate.dataset import simulate_cohort
from neuropvs.simulate.generate import Simulation, simulate_arrays

__all__ = ["Simulation", "simulate_arrays", "simulate_cohort"]
