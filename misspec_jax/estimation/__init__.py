"""Maximum likelihood through the equilibrium."""
