"""Agents who fit a causal graph to their data (Spiegler 2016), built as ordinary models."""
