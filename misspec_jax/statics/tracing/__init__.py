"""Bifurcation diagrams, by arclength continuation."""
