"""A detector that needs what the reader could not see is unchecked, and does not page."""

from collections.abc import Iterable

from detectors.detector import Detector
from trajectory.findings import NEGATIVE_FEEDBACK, Evaluation, Unchecked
from trajectory.model import BlindSpot

_REASONS: dict[BlindSpot, str] = {
    "activity": "the session has agent activity in a format that was not read",
    "calls": "a turn has tool calls that cannot be seen",
    "replies": "a turn's reply cannot be seen",
}
_UNAFFECTED: dict[BlindSpot, tuple[str, ...]] = {
    "activity": (),
    "calls": ("contract",),  # Each contract rule reads the gaps of its own evidence.
    "replies": ("contract", "error", "invalid_call", "redundancy", "retry_loop", "unfinished", "ungrounded_argument"),
}
_SELF_EVIDENT = ("contract", "secret_leak")
"""No unseen call can disprove their findings."""


def apply_blind_spots(evaluation: Evaluation, detectors: Iterable[Detector]) -> None:
    session = evaluation.session
    already_unchecked = {unchecked.detector for unchecked in evaluation.unchecked}
    for detector in (detector for detector in detectors if detector.name != NEGATIVE_FEEDBACK):  # It reads no step.
        spot = next(
            (key for key in _REASONS if key in session.blind_spots and detector.name not in _UNAFFECTED[key]), None
        )
        if spot is not None and detector.name not in already_unchecked:
            evaluation.unchecked.append(Unchecked(detector=detector.name, reason=_REASONS[spot]))
    if session.blind_spots == {"replies"}:
        return
    # An unseen call may be the retry that succeeded, or the action that a reply claims.
    complete_traces = {step.trace_id for turn in session.turns if "steps" not in turn.gaps for step in turn.steps}
    for finding in evaluation.findings:
        is_affected = complete_traces.isdisjoint(evidence.trace_id for evidence in finding.evidence)
        if is_affected and finding.severity == "critical" and finding.detector not in _SELF_EVIDENT:
            finding.severity = "warn"
