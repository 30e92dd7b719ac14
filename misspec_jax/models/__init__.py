"""Models from the literature, written as primitives only. Each function's keywords override its parameters."""

from .assessment import assessment
from .coin import coin
from .dieter import dieter
from .effort import effort
from .effort_game import effort_game
from .entry import entry
from .inspection import inspection
from .investment import investment
from .maintenance import maintenance
from .mentor import mentor
from .monopolist import monopolist
from .news_bias import news_bias
from .newsvendor import newsvendor
from .slow_learning import slow_learning
from .trade import trade

__all__ = [
    "assessment",
    "coin",
    "dieter",
    "effort",
    "effort_game",
    "entry",
    "inspection",
    "investment",
    "maintenance",
    "mentor",
    "monopolist",
    "news_bias",
    "newsvendor",
    "slow_learning",
    "trade",
]
