"""The concepts and refinements of Esponda and Pouzo's survey, beyond Berk-Nash equilibrium itself."""
