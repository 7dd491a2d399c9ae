"""Compares a run with its baseline: regressions in scores, cost and latency, and differences by case."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from statistics import fmean, variance
from typing import Literal, NamedTuple

from detectors.detector import quote
from sidelong.gate.results import Attempt, CaseResult, DimensionResult, Versions

_STANDARD_ERRORS = 2

BaselineCases = Mapping[str, CaseResult]


class Measure(NamedTuple):
    dimension: Literal["quality", "cost", "latency"]
    name: str
    value_format: str
    read_values: Callable[[Attempt], Iterable[tuple[object, float | None]]]
    """Returns an attempt's (key, value) pairs. Only values with equal keys are comparable."""
    tolerance: float = 0


class Sample(NamedTuple):
    """One case's values in both runs."""

    case_id: str
    baseline_values: list[float]
    current_values: list[float]

    def compute_change_variance(self) -> float:
        """A run with a single value is assumed to have the other run's variance."""
        variances = [variance(values) for values in (self.baseline_values, self.current_values) if len(values) > 1]
        return variances[0] / len(self.baseline_values) + variances[-1] / len(self.current_values) if variances else 0


DOLLARS = Measure("cost", "cost", "${:.4g}", lambda attempt: [(None, attempt.cost)])
TOKENS = Measure("cost", "tokens", "{:.0f}", lambda attempt: [(None, attempt.tokens)])
LATENCY = Measure("latency", "latency", "{:.2f} s", lambda attempt: [(None, attempt.latency)])


def create_score_measure(binding: str) -> Measure:
    return Measure(
        "quality",
        binding,
        "{:.2f}",
        lambda attempt: [(score.version, score.score) for score in attempt.scores if score.binding == binding],
    )


def list_bindings(cases: Iterable[CaseResult]) -> list[str]:
    return sorted({score.binding for case in cases for attempt in case.attempts for score in attempt.scores})


def pair_samples(measure: Measure, cases: Iterable[CaseResult], baseline: BaselineCases) -> Iterator[Sample]:
    for case in (case for case in cases if case.id in baseline):
        previous, current = _collect_values(measure, baseline[case.id]), _collect_values(measure, case)
        yield from (Sample(case.id, previous[key], current[key]) for key in current if key in previous)


def _collect_values(measure: Measure, case: CaseResult) -> dict[object, list[float]]:
    values_by_key: dict[object, list[float]] = {}
    for key, value in (
        pair for attempt in case.attempts if not attempt.errors for pair in measure.read_values(attempt)
    ):
        if value is not None:
            values_by_key.setdefault(key, []).append(value)
    return values_by_key


def format_change(measure: Measure, previous: float, current: float) -> str:
    percentage = f" ({current / previous - 1:+.0%})" if previous and measure.dimension != "quality" else ""
    return (
        f"{measure.name} {measure.value_format.format(previous)} to {measure.value_format.format(current)}{percentage}"
    )


def check_regression(
    measure: Measure, limit: float, cases: Iterable[CaseResult], baseline: BaselineCases
) -> DimensionResult:
    """Compares means over the cases in both runs. A change within two standard errors is not a regression."""
    if not (paired := list(pair_samples(measure, cases, baseline))):
        subject = f"a score from this version of {measure.name}" if measure.dimension == "quality" else measure.name
        return DimensionResult(measure.dimension, "unchecked", f"no case has {subject} in both runs")

    def compute_degradation(previous: float, current: float) -> float:
        """Returns 0 if the change is within `limit`."""
        degradation, allowed = (
            (previous - current, limit) if measure.dimension == "quality" else (current - previous, limit * previous)
        )
        return degradation if round(degradation - max(allowed, measure.tolerance), 12) > 0 else 0

    previous = fmean(fmean(sample.baseline_values) for sample in paired)
    current = fmean(fmean(sample.current_values) for sample in paired)
    limit_text = f"a drop of {limit:g}" if measure.dimension == "quality" else f"a rise of {limit:.0%}"
    result = DimensionResult(
        measure.dimension, "passed", f"{format_change(measure, previous, current)}; {limit_text} is allowed"
    )
    error_margin = (
        _STANDARD_ERRORS * math.sqrt(sum(sample.compute_change_variance() for sample in paired)) / len(paired)
    )
    if compute_degradation(previous, current) > error_margin:
        result.status = "failed"
        result.cases = [
            sample.case_id
            for sample in paired
            if compute_degradation(fmean(sample.baseline_values), fmean(sample.current_values))
        ]
    elif compute_degradation(previous, current):
        result.message += f", and repeats vary by {measure.value_format.format(error_margin)}"
    return result


_MIN_REPORTED_CHANGE = 0.05


def describe_case_differences(case: CaseResult, baseline: BaselineCases, latency_slack: float) -> Iterator[str]:
    if (baseline_case := baseline.get(case.id)) is None:
        yield "it is new"
        return
    yield from describe_behavior_changes(case, baseline_case)
    measures = [*map(create_score_measure, list_bindings([case])), DOLLARS, TOKENS]
    for measure in (*measures, LATENCY._replace(tolerance=latency_slack)):
        for sample in pair_samples(measure, [case], baseline):
            baseline_mean, current_mean = fmean(sample.baseline_values), fmean(sample.current_values)
            if abs(current_mean - baseline_mean) > max(_MIN_REPORTED_CHANGE * baseline_mean, measure.tolerance):
                yield format_change(measure, baseline_mean, current_mean)
    for field in Versions.__struct_fields__:
        previous, current = list_versions(baseline_case, field), list_versions(case, field)
        if previous and current and previous != current:
            yield f"{field.replace('_', ' ')} {', '.join(previous)} to {', '.join(current)}"


def describe_behavior_changes(case: CaseResult, baseline_case: CaseResult) -> Iterator[str]:
    if baseline_case.status != case.status:
        yield f"{baseline_case.status} before, {case.status} now"
    if (previous := _list_call_sequences(baseline_case)) != (current := _list_call_sequences(case)):
        yield f"calls {quote(' or '.join(previous))} before, {quote(' or '.join(current))} now"
    previous_names, current_names = _collect_detector_names(baseline_case), _collect_detector_names(case)
    yield from (f"new finding {name}" for name in sorted(current_names - previous_names))
    yield from (f"no more {name}" for name in sorted(previous_names - current_names))


def list_versions(case: CaseResult, field: str) -> list[str]:
    return sorted({version for attempt in case.attempts for version in getattr(attempt.versions, field)})


def _list_call_sequences(case: CaseResult) -> list[str]:
    return sorted({f"[{', '.join(call.name for call in attempt.tool_calls)}]" for attempt in case.attempts})


def _collect_detector_names(case: CaseResult) -> set[str]:
    return {finding.detector for attempt in case.attempts for finding in attempt.findings}
