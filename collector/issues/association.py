"""Finds the features that go with an issue, and drops those that a stronger one explains.

A set of sessions is an integer with one bit for each, in order of start.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import product
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

Label = TypeVar("Label", bound=Hashable)

SIGNIFICANCE = 0.01
"""The most that the chance of any false suspect may be, for one issue."""
_CONDITIONAL_SIGNIFICANCE = 0.05
_MIN_ODDS_RATIO = 2
_MIN_CASES = 2
_MAX_COMPARED = 200
_MAX_SUSPECTS = 5
_MIN_QUIET_SECONDS = 12 * 3600
_PERIOD_QUANTILES = (0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)


class Candidate(NamedTuple, Generic[Label]):
    label: Label
    family: Hashable
    dimension: Hashable
    exposed: int
    """The sessions that have the feature."""
    population: int
    """The sessions for which it is known."""


def compute_log_p_value(exposed_cases: int, exposed_count: int, case_count: int, total: int) -> float:
    """Fisher's exact test, one-sided, as a natural logarithm. Returns 0 if `exposed_cases` is not above chance."""
    if exposed_cases * total <= exposed_count * case_count:
        return 0
    other_cases, exposed_controls = case_count - exposed_cases, exposed_count - exposed_cases
    other_controls = total - case_count - exposed_controls
    tail = term = 1.0
    for step in range(min(other_cases, exposed_controls)):
        term *= (
            (other_cases - step) * (exposed_controls - step) / (exposed_cases + step + 1) / (other_controls + step + 1)
        )
        tail += term
        if term < 1e-9 * tail:
            break
    arrangements = _log_binomial(case_count, exposed_cases) + _log_binomial(total - case_count, exposed_controls)
    return arrangements - _log_binomial(total, exposed_count) + math.log(tail)


def _log_binomial(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


class AssociationTest:
    def __init__(self, cases: int, sample: int, start_times: Sequence[float]) -> None:
        """Only the sessions in `sample` are tested. `start_times` has the time of each bit."""
        self._cases, self._sample, self._start_times = cases & sample, sample, start_times

    def select_suspects(self, candidates: Iterable[Candidate[Label]]) -> list[Candidate[Label]]:
        """Strongest first. Of two that select the same sessions, the earlier of `candidates` comes first."""
        testable = [candidate for candidate in candidates if self._is_testable(candidate)]
        comparisons: dict[Hashable, set[tuple[int, int]]] = defaultdict(set)
        for item in testable:
            comparisons[item.family].add((item.exposed & self._sample, item.population & self._sample))
        # Bonferroni's correction, with an equal share for each family, so that many attributes do not hide a version.
        thresholds = {key: math.log(SIGNIFICANCE / len(comparisons) / len(tests)) for key, tests in comparisons.items()}
        scored = sorted(((self._test(item.exposed, item.population), item) for item in testable), key=itemgetter(0))
        # A stronger candidate must compete with a significant one, which may only be its correlate.
        weakest = max((log_p for log_p, item in scored if log_p < thresholds[item.family]), default=-math.inf)
        significant = [item for log_p, item in scored if log_p <= weakest]
        period = self._find_period() if significant else 0
        suspects: list[Candidate[Label]] = []
        for candidate in filter(self._has_large_effect, significant[:_MAX_COMPARED]):
            threshold = thresholds[candidate.family]
            if not self._is_explained_by_time(candidate, period, threshold) and all(
                self._is_distinct_or_tied(candidate, suspect, threshold) for suspect in suspects
            ):
                suspects.append(candidate)
            if len(suspects) == _MAX_SUSPECTS:
                break
        return suspects

    def _is_testable(self, candidate: Candidate[Label]) -> bool:
        """Depends on no outcome, so it does not bias the test."""
        others = candidate.population & ~candidate.exposed
        return (candidate.exposed & self._sample).bit_count() >= _MIN_CASES and bool(others & self._sample)

    def _test(self, exposed: int, population: int) -> float:
        population &= self._sample
        groups = exposed & population & self._cases, exposed & population, self._cases & population, population
        return compute_log_p_value(*map(int.bit_count, groups))

    def _test_given(self, exposed: int, population: int, condition: int) -> float:
        """Whether `exposed` matters among the sessions in `condition`, or among the others."""
        strata = population & condition, population & ~condition
        return min(self._test(exposed, stratum) for stratum in strata) + math.log(2)

    def _has_large_effect(self, candidate: Candidate[Label]) -> bool:
        groups = candidate.exposed, candidate.population & ~candidate.exposed
        (cases, controls), (other_cases, other_controls) = (
            ((group & self._cases).bit_count(), (group & self._sample & ~self._cases).bit_count()) for group in groups
        )
        return cases * other_controls >= _MIN_ODDS_RATIO * controls * other_cases

    def _is_distinct_or_tied(self, candidate: Candidate[Label], suspect: Candidate[Label], threshold: float) -> bool:
        """Either it matters beside `suspect`, or the data cannot tell the two apart, as in one release."""
        if self._test_given(candidate.exposed, candidate.population, suspect.exposed) < threshold:
            return True
        log_p = self._test_given(suspect.exposed, suspect.population, candidate.exposed)
        return suspect.dimension != candidate.dimension and log_p >= math.log(_CONDITIONAL_SIGNIFICANCE)

    def _find_period(self) -> int:
        """The run of sessions in which the cases are most concentrated."""
        indexes = [index for index, bit in enumerate(reversed(f"{self._cases:b}")) if bit == "1"]
        offsets = {int(quantile * len(indexes)) for quantile in _PERIOD_QUANTILES}
        periods = ((2 << indexes[-1 - end]) - (1 << indexes[start]) for start, end in product(offsets, repeat=2))
        return min(periods, key=lambda period: self._test(period, self._sample))

    def _is_explained_by_time(self, candidate: Candidate[Label], period: int, threshold: float) -> bool:
        """An outage long after a release also has all of its cases on that release."""
        exposed = candidate.exposed & self._sample
        first_exposed, first_in_period = ((group & -group).bit_length() - 1 for group in (exposed, period))
        last_exposed, last_in_period = (group.bit_length() - 1 for group in (exposed, period))
        times = self._start_times
        quiet_seconds = times[first_in_period] - times[first_exposed], times[last_exposed] - times[last_in_period]
        return (
            max(quiet_seconds) > _MIN_QUIET_SECONDS
            and self._test(period, exposed) < math.log(SIGNIFICANCE / len(_PERIOD_QUANTILES) ** 2)
            and self._test_given(exposed, candidate.population, period) >= threshold
        )
