"""How fast Bayesian beliefs concentrate: bounds in log space, each beside the exact posterior odds."""

from .anticipation import Horizon, horizon
from .chains import markov
from .concave import corollary_1, parametric, proposition_2
from .full_support import diaconis_freedman
from .lemmas import lemma_1, lemma_2
from .minimisers import Minimisers, epsilon_minimisers, finite_prior, phi, sample_size, theorem_1
from .results import Bound, Phi
from .truth import Decay, berk, decay

__all__ = [
    "Bound",
    "Decay",
    "Horizon",
    "Minimisers",
    "Phi",
    "berk",
    "corollary_1",
    "decay",
    "diaconis_freedman",
    "epsilon_minimisers",
    "finite_prior",
    "horizon",
    "lemma_1",
    "lemma_2",
    "markov",
    "parametric",
    "phi",
    "proposition_2",
    "sample_size",
    "theorem_1",
]
