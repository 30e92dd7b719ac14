"""The limiting dynamics of learning: of the frequencies of actions, and of a normal posterior."""

from .frequencies import flow
from .normal import NormalFlow, normal_flow
from .results import Flow

__all__ = ["Flow", "NormalFlow", "flow", "normal_flow"]
