"""Spaces, integrals, divergences and optimisation. Nothing here knows any economics."""
