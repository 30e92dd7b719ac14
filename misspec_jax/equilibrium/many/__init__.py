"""Searches at many parameter values: compiled tiles, deepened where they report trouble."""
