"""The deeper search, on the host, for problems whose best fits or equilibria are sets."""
