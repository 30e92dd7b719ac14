"""Bayesian learning: posteriors, simulated paths, their limiting dynamics, and bounds on concentration."""
