"""Models from the literature, written as primitives only. Each function's keywords override its parameters."""

from .assessment import assessment
from .effort import effort
from .monopolist import monopolist
from .trade import trade

__all__ = ["assessment", "effort", "monopolist", "trade"]
