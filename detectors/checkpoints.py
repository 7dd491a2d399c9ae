"""The state that an evaluation passes from one window of a long session to the next, and can resume from."""

import re
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from detectors.contracts.limits import compute_known_cost
from detectors.settings import DetectionSettings
from detectors.window_scope import CarriedState, WindowScope
from trajectory.assembly.earlier_turns import summarize_traces
from trajectory.assembly.windows import WindowStart
from trajectory.findings import Evaluation, Finding, Unchecked, get_severity_rank
from trajectory.model import Session

MAX_EVIDENCE = 100
MAX_REASONS = 100

_SUMMARY_SUFFIX = ", and more in other turns"
_LEADING_COUNT = re.compile(r"^\d+")


class WindowState(msgspec.Struct):
    earlier: Evaluation
    """The results of all earlier windows. Its session has the totals of the traces before `start`, and no turns."""
    start: WindowStart | None = None
    """None before the first window."""
    carried: CarriedState = msgspec.field(default_factory=CarriedState)
    window_count: int = 0

    def build_session(self) -> Session:
        """The session for the reader to continue. An earlier blind spot does not weaken this window's findings."""
        return replace(self.earlier.session, blind_spots=set(), is_housekeeping=False)


decode_state = msgspec.json.Decoder(WindowState).decode


class Checkpoint(NamedTuple):
    window_count: int
    first_trace_id: str
    """An evaluation that resumes here must be given the traces from this one on."""
    last_trace_id: str | None
    """It is valid while no trace up to this one changes. None if a further trace would invalidate it."""
    span_count: int
    """Of the traces before `first_trace_id`."""
    state: bytes
    """A `WindowState`. It quotes the session."""


def build_checkpoint(
    evaluation: Evaluation,
    scope: WindowScope,
    previous: WindowState,
    last_trace_id: str | None,
    settings: DetectionSettings,
) -> Checkpoint:
    """`evaluation` covers the window of `scope` and those before it."""
    start, carried = scope.window.next_start, scope.build_next_state()
    assert start is not None
    cited_ids = {call.trace_id for calls in carried.open_calls.values() for call in calls}
    compute_cost = partial(compute_known_cost, settings)
    totals = summarize_traces(evaluation.session, scope.window.dropped_ids, cited_ids, compute_cost)
    window_count = previous.window_count + 1
    state = WindowState(replace(evaluation, session=totals, deferred=set()), start, carried, window_count)
    return Checkpoint(window_count, start.first_trace_id, last_trace_id, totals.spans, msgspec.json.encode(state))


def add_earlier_results(evaluation: Evaluation, earlier: Evaluation) -> None:
    """Makes `evaluation`, of one window, cover the windows of `earlier` too."""
    by_key = {(finding.detector, finding.subject, finding.service): finding for finding in earlier.findings}
    for finding in evaluation.findings:
        key = finding.detector, finding.subject, finding.service
        by_key[key] = _merge_findings(by_key[key], finding) if key in by_key else finding
    evaluation.findings = sorted(by_key.values(), key=lambda finding: -get_severity_rank(finding.severity))
    reasons: dict[str, dict[str, Unchecked]] = {}
    for item in (*evaluation.unchecked, *earlier.unchecked):
        reasons.setdefault(item.detector, {})[item.reason] = item
    evaluation.unchecked = [item for by_reason in reasons.values() for item in [*by_reason.values()][:MAX_REASONS]]
    evaluation.crashed |= earlier.crashed
    evaluation.made_up_tools |= earlier.made_up_tools
    _add_earlier_properties(evaluation.session, earlier.session)


def _merge_findings(earlier: Finding, later: Finding) -> Finding:
    """The result has the earlier id, and describes the first of the most severe windows."""
    rank_change = get_severity_rank(later.severity) - get_severity_rank(earlier.severity)
    described, named = later if rank_change > 0 else earlier, later if rank_change >= 0 else earlier
    has_same_summary = earlier.summary == later.summary and not any(map(str.isdigit, later.summary))
    evidence = earlier.evidence + later.evidence
    del evidence[MAX_EVIDENCE // 2 : -MAX_EVIDENCE // 2]
    return replace(
        described,
        id=earlier.id,
        count=earlier.count + later.count,
        summary=described.summary.removesuffix(_SUMMARY_SUFFIX) + ("" if has_same_summary else _SUMMARY_SUFFIX),
        evidence=evidence,
        agent=named.agent,
        agent_version=named.agent_version,
        first_occurred_at=min(earlier.first_occurred_at, later.first_occurred_at),
        occurred_at=max(earlier.occurred_at, later.occurred_at),
    )


def _add_earlier_properties(session: Session, earlier: Session) -> None:
    # Windows overlap, so the counts in their descriptions cannot be added.
    descriptions = (_LEADING_COUNT.sub("some", text) for text in (*earlier.incomplete, *session.incomplete))
    session.incomplete = list(dict.fromkeys(descriptions))
    session.dialects = sorted({*earlier.dialects, *session.dialects})
    session.scopes = sorted({*earlier.scopes, *session.scopes})
    session.blind_spots |= earlier.blind_spots
    session.is_housekeeping &= earlier.is_housekeeping
