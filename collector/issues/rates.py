"""The statistical test of whether an issue's share of sessions has risen well above its baseline."""

import math
from typing import NamedTuple

MIN_SESSIONS = 10
_MIN_RATIO = 3
_NULL_RATIO = 2  # Real rates drift, with the time of day and the mix of users. Up to this factor is not a rise.
_MAX_P_VALUE = 1e-5  # An issue is tested many times a day.


class Rate(NamedTuple):
    affected: int
    total: int
    """Sessions, as is `affected`."""


def is_significant_rise(recent: Rate, baseline: Rate) -> bool:
    """An exact test of the ratio of two rates: given their sum, `recent.affected` is binomial."""
    if recent.affected < MIN_SESSIONS or baseline.total <= 0:
        return False
    if recent.affected * baseline.total < _MIN_RATIO * baseline.affected * recent.total:
        return False
    probability = _NULL_RATIO * recent.total / (_NULL_RATIO * recent.total + baseline.total)
    return _bound_binomial_tail(recent.affected, recent.affected + baseline.affected, probability) < _MAX_P_VALUE


def _bound_binomial_tail(successes: int, trials: int, probability: float) -> float:
    """A tight upper bound on P(X >= successes): the tail's terms fall at least as fast as a geometric series."""
    failures = trials - successes
    term_ratio = failures / (successes + 1) * probability / (1 - probability)
    log_choices = math.lgamma(trials + 1) - math.lgamma(successes + 1) - math.lgamma(failures + 1)
    first_term = math.exp(log_choices + successes * math.log(probability) + failures * math.log1p(-probability))
    return first_term / (1 - term_ratio) if term_ratio < 1 else 1
