"""Comparative statics: derivatives, welfare, bifurcation diagrams and calibration."""
