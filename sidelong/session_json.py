"""The JSON form of a session, for `check --format json` and the API."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal

from msgspec import to_builtins

from sidelong.times import format_iso_time
from storage.score import ANALYST, Score
from trajectory.feedback import Feedback, select_current
from trajectory.findings import Evaluation, Finding
from trajectory.model import Step, ToolCall
from trajectory.values import to_text

SessionState = Literal["open", "evaluated"]


def serialize_session(
    evaluation: Evaluation, state: SessionState, scores: Sequence[Score] = (), payloads_as_text: bool = False
) -> dict[str, Any]:
    session = evaluation.session
    return {
        "id": session.id,
        "state": state,
        "service": session.service,
        "agent": session.agent,
        "agent_version": session.agent_version,
        "spans": session.spans,
        "llm_calls": len(session.model_calls),
        "input_tokens": session.input_tokens,
        "output_tokens": session.output_tokens,
        "turns": [
            {
                "input": _to_builtins(turn.input),
                "output": _to_builtins(turn.output),
                "messages": [
                    {"role": role, "text": str(text), "agent": _get_agent_name(step), "span_id": step.span_id}
                    for role, text, step in turn.messages
                ],
                "trace_id": turn.trace_id,
                "span_ids": [step.span_id for step in turn.steps],
            }
            for turn in session.turns
        ],
        "tool_calls": [serialize_tool_call(call, payloads_as_text) for call in session.tool_calls],
        "findings": list(map(serialize_finding, evaluation.findings)),
        "unchecked": to_builtins(evaluation.unchecked),
        "incomplete": session.incomplete,
        "blind_spots": sorted(session.blind_spots),
        "feedback": serialize_feedback(session.feedback),
        "scores": [serialize_score(score) for score in scores if score.binding != ANALYST],
        "analysis": next((_serialize_analysis(score) for score in scores if score.binding == ANALYST), None),
    }


def serialize_feedback(ratings: Sequence[Feedback]) -> list[dict[str, Any]]:
    current = set(select_current(ratings))
    return [
        {key: getattr(rating, key) for key in ("name", "value", "label", "outcome", "comment")}
        | {"time": format_iso_time(rating.time / 1e9) if rating.time else None, "replaced": rating not in current}
        for rating in sorted(ratings, key=attrgetter("time"))
    ]


def serialize_tool_call(call: ToolCall, payloads_as_text: bool = False) -> dict[str, Any]:
    keys = ("name", "arguments", "result", "failed", "error", "ran", "approval", "trace_id", "span_id")
    fields = {key: _to_builtins(getattr(call, key)) for key in keys}
    for key in ("arguments", "result") if payloads_as_text else ():
        fields[key] = None if fields[key] is None else to_text(fields[key])
    return fields | {"hosted": call.is_hosted, "agent": _get_agent_name(call)}


def _get_agent_name(step: Step) -> str | None:
    return step.agent_run.name if step.agent_run else None


def serialize_finding(finding: Finding) -> dict[str, Any]:
    return finding.without_evidence() | {"evidence": to_builtins(finding.evidence)}


def _to_builtins(value: Any) -> Any:
    """Truncated text is a `str` subclass, which msgspec does not encode."""
    return to_builtins(value, enc_hook=str)


def serialize_score(score: Score) -> dict[str, Any]:
    fields = {key: value for key, value in to_builtins(score).items() if key not in ("category", "fix", "evidence_key")}
    span_ids = list(dict.fromkeys(citation.span_id for citation in score.citations))
    return fields | {"span_ids": span_ids, "newer_attempt": _serialize_newer_attempt(score)}


def _serialize_newer_attempt(score: Score) -> dict[str, Any] | None:
    attempt = score.newer_attempt
    return None if attempt is None else {"state": attempt.state, "reason": attempt.reason}


def _serialize_analysis(score: Score) -> dict[str, Any]:
    is_scored = score.state == "scored"
    return {
        "state": score.state,
        "reason": None if is_scored else score.reason,
        "root_cause": score.reason if is_scored else None,
        "category": score.category,
        "step": to_builtins(score.citations[0]) if score.citations else None,
        "fix": score.fix,
        "newer_attempt": _serialize_newer_attempt(score),
    } | {key: getattr(score, key) for key in ("shortened", "model", "version", "input_tokens", "output_tokens", "cost")}
