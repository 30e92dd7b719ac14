"""Many parameter values at once."""
