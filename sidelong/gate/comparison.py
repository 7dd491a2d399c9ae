"""Compares the cases of any two runs."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from sidelong.gate.checks.regression import describe_behavior_changes, describe_case_differences
from sidelong.gate.results import CaseResult

ChangeKind = Literal["regressed", "fixed", "changed", "added", "removed", "unchanged"]
"""In order of importance. A case has `changed` if its status, calls, findings or failed checks have."""


class CaseChange(NamedTuple):
    case_id: str
    kind: ChangeKind
    differences: list[str]


def compare_cases(before: Iterable[CaseResult], after: Iterable[CaseResult], latency_slack: float) -> list[CaseChange]:
    """Sorted by `ChangeKind`, and then in the order of `after`."""
    baseline, current = ({case.id: case for case in cases} for cases in (before, after))
    changes = [CaseChange(case_id, "removed", []) for case_id in baseline if case_id not in current]
    for case in current.values():
        if (baseline_case := baseline.get(case.id)) is None:
            changes.append(CaseChange(case.id, "added", []))
        else:
            differences = list(describe_case_differences(case, baseline, latency_slack))
            changes.append(CaseChange(case.id, _classify_change(case, baseline_case), differences))
    return sorted(changes, key=lambda change: get_args(ChangeKind).index(change.kind))


def _classify_change(case: CaseResult, baseline_case: CaseResult) -> ChangeKind:
    if (case.status == "passed") != (baseline_case.status == "passed"):
        return "fixed" if case.status == "passed" else "regressed"
    has_other_failures = _collect_failed_checks(case) != _collect_failed_checks(baseline_case)
    return "changed" if has_other_failures or any(describe_behavior_changes(case, baseline_case)) else "unchanged"


def _collect_failed_checks(case: CaseResult) -> set[str]:
    return {check.name for attempt in case.attempts for check in attempt.checks if check.status == "failed"}
