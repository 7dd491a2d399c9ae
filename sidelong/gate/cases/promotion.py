"""Converts a failed session to a golden case."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from collector.ingest.redaction.values import Masker
from detectors.claims.outcomes import REFUSAL
from sidelong.config import Config
from sidelong.gate.cases.model import Case, Document, matches_finding
from sidelong.gate.cases.normalization import mask_document
from sidelong.gate.cases.writer import append_case
from sidelong.gate.checks.execution import EXPECTATION_HINT, FIXTURE_USAGE_HINT
from sidelong_common.errors import UsageError
from storage.score import ANALYST, Score
from storage.session_users import is_shared_by_anonymous_users
from trajectory.assembly.origins import get_trace_origin
from trajectory.content.errors import read_result_error
from trajectory.findings import FAILED_SCORE, NEGATIVE_FEEDBACK, Evaluation, Finding, get_severity_rank
from trajectory.model import ModelCall, Session, ToolCall, Turn
from trajectory.values import is_known


def select_conversation(session: Session, turns: list[Turn], cited_span_ids: Collection[str]) -> list[Turn]:
    """Returns the `turns` that are in the same conversation as the last cited turn.

    A turn of another service, or any turn under a shared session id, is dropped if the model's input shows a
    different history. Other turns are always kept, because a provider may store the history server-side.
    """
    if not turns:
        return []
    cited_indexes = (
        index for index, turn in enumerate(turns) if any(step.span_id in cited_span_ids for step in turn.steps)
    )
    anchor_index = max(cited_indexes, default=len(turns) - 1)
    anchor, is_shared = turns[anchor_index], is_shared_by_anonymous_users(session.id)
    service, anchor_history = get_trace_origin(session, anchor.trace_id).service, _read_user_messages(anchor)

    def is_same_conversation(index: int, turn: Turn) -> bool:
        if turn is anchor or (not is_shared and get_trace_origin(session, turn.trace_id).service == service):
            return True
        earlier_turn, history = (turn, anchor_history) if index < anchor_index else (anchor, _read_user_messages(turn))
        return not history or (earlier_turn.input_parts or [earlier_turn.input])[-1] in history[:-1]

    return [turn for index, turn in enumerate(turns) if is_same_conversation(index, turn)]


def _read_user_messages(turn: Turn) -> list[str]:
    """Reads the input of the turn's first model call, oldest first. Empty if the input was not recorded."""
    call = next((step for step in turn.steps if isinstance(step, ModelCall)), None)
    texts: list[str] = []
    while call is not None:
        texts += [message.text for message in reversed(call.messages or ()) if message.role == "user" and message.text]
        call = call.extends
    return texts[::-1]


_MIN_PROSE_WORDS = 4


def promote_session(
    evaluation: Evaluation,
    link: str,
    file: Path,
    config: Config,
    *,
    case_id: str | None = None,
    findings: Sequence[str] = (),
    tags: Sequence[str] = (),
    scores: Sequence[Score] = (),
    keep_personal: bool = False,
) -> Case:
    """Appends the case to `file` and returns it. Raises UsageError, leaving `file` unchanged.

    `findings` names the findings to forbid. `scores` are the session's scores, including the analyst's.
    """
    session, (faults, failed_scores) = evaluation.session, _select_faults(evaluation, scores, findings)
    turns = session.turns if failed_scores else _truncate_after_last_fault(session.turns, faults)
    cited_span_ids = {evidence.span_id for finding in faults for evidence in finding.evidence}
    cited_span_ids.update(citation.span_id for score in failed_scores for citation in score.citations)
    turns = select_conversation(session, turns, cited_span_ids)
    root_cause = next((score.reason for score in scores if score.binding == ANALYST and score.state == "scored"), None)
    if not (user_messages := [turn.input for turn in turns if turn.input]):
        raise UsageError("the session has no message from the user; `sidelong doctor` says how to record content")
    personal_kinds = config.redaction.personal if keep_personal else ("email", "phone", "card", "iban", "ssn")
    masker = Masker(replace(config.redaction, personal=personal_kinds), secrets.token_hex())
    source_id = session.id
    if (
        masker.mask_value(source_id) != source_id
    ):  # The session id is sensitive; a trace id also resolves to the session.
        source_id = turns[0].trace_id
        link = link.replace(quote(session.id, safe=""), source_id)
    source = {
        "url": link,
        "finding": "; ".join(
            [*dict.fromkeys(finding.summary for finding in faults), *map(_describe_score, failed_scores)]
        ),
        "root_cause": root_cause or ", ".join(dict.fromkeys(f"{fault.category} in {fault.layer}" for fault in faults)),
    }
    document: Document = {
        "id": case_id or source_id,
        "session": case_id and source_id,
        "input": user_messages[0] if len(user_messages) == 1 else user_messages,
        "tags": list(tags),
        "forbidden_findings": list(dict.fromkeys(map(_format_finding_name, faults))),
        "required_metrics": [score.binding for score in failed_scores],
        "fixture": list(_build_fixture_responses(turns, faults)),
        "source": _drop_empty_values(source),
    }
    return append_case(file, mask_document(_drop_empty_values(document), masker), config)


def list_case_notes(case: Case) -> list[str]:
    """Returns instructions to follow before gating the promoted `case`."""
    notes = []
    if not case.has_assertions:
        notes.append(
            "The session has no finding of the agent's and no failed score, so the case asserts nothing. "
            "It is an error in the gate until you add what you expect."
        )
    if case.needs_tool_call:
        notes.append(f"No tool was called, so an attempt that calls none is an error until you {EXPECTATION_HINT}.")
    if case.fixture:
        notes.append(
            f"The gate replays the recorded tool responses: {FIXTURE_USAGE_HINT}. Otherwise the case is an error."
        )
    return [*notes, "Read it before you commit it: names and addresses are not masked."]


def _drop_empty_values(document: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if value}


def _select_faults(
    evaluation: Evaluation, scores: Sequence[Score], names: Sequence[str]
) -> tuple[list[Finding], list[Score]]:
    """Returns the findings and failed scores that `names` select, with one score per binding.

    Without `names`: every failed score and the agent's most severe findings. A tool's failure is excluded,
    because the fixture replays it, and so is a rating, which a gate run does not get.
    """
    findings = [finding for finding in evaluation.findings if finding.detector not in (FAILED_SCORE, NEGATIVE_FEEDBACK)]
    failed_scores = list({score.binding: score for score in scores if score.passed is False}.values())
    candidates = [*findings, *map(_convert_to_finding, failed_scores)]
    for name in names:
        if not any(matches_finding(finding, [name]) for finding in candidates):
            available = ", ".join(dict.fromkeys(map(_format_finding_name, candidates))) or "none"
            raise UsageError(f"the session has no finding {name}; it has {available}")
    if names:
        named_scores = [score for score in failed_scores if matches_finding(_convert_to_finding(score), names)]
        return [finding for finding in findings if matches_finding(finding, names)], named_scores
    is_replayed = any(failure.tool_call for failure in evaluation.session.failures)
    agent_findings = [fault for fault in findings if not (fault.detector == "error" and is_replayed)]
    max_rank = max((get_severity_rank(finding.severity) for finding in agent_findings), default=0)
    return [finding for finding in agent_findings if get_severity_rank(finding.severity) == max_rank], failed_scores


def _convert_to_finding(score: Score) -> Finding:
    """Lets `--finding failed_score:BINDING` select `score`, even if its binding raises no finding."""
    return Finding(detector=FAILED_SCORE, subject=score.binding, severity="warn", summary="", evidence=[])


def _describe_score(score: Score) -> str:
    return f"{score.binding} scored {score.score:.2f}, under {score.threshold:g}: {score.reason}"


def _format_finding_name(finding: Finding) -> str:
    return f"contract:{finding.subject}" if finding.detector == "contract" else finding.detector


def _truncate_after_last_fault(turns: list[Turn], faults: list[Finding]) -> list[Turn]:
    cited_span_ids = {evidence.span_id for finding in faults for evidence in finding.evidence}
    cited_numbers = [
        number for number, turn in enumerate(turns, 1) if any(step.span_id in cited_span_ids for step in turn.steps)
    ]
    return turns[: max(cited_numbers, default=len(turns))]


def _build_fixture_responses(turns: list[Turn], faults: list[Finding]) -> Iterator[Document]:
    """A successful call with faulty arguments is matched by tool name only, so that a fixed agent gets its response."""
    faulty_span_ids = {
        evidence.span_id for finding in faults if finding.layer == "arguments" for evidence in finding.evidence
    }
    calls = [step for turn in turns for step in turn.steps if isinstance(step, ToolCall) and step.ran]
    last_success = {call.name: index for index, call in enumerate(calls) if not call.failed}
    for index, call in enumerate(calls):
        arguments = {} if call.span_id in faulty_span_ids and not call.failed else _drop_prose_arguments(call.arguments)
        response = _drop_empty_values({"tool": call.name, "arguments": arguments})
        if (required := _is_required(call, faults, is_recovered=last_success.get(call.name, -1) > index)) is not None:
            response["required"] = required
        if call.error is not None and not _is_failure_in_result(call):
            yield response | {"error": call.error.message or call.error.kind or "failed"}
        elif is_known(call.result):
            yield response | {"result": call.result}


def _is_required(call: ToolCall, faults: list[Finding], is_recovered: bool) -> bool | None:
    """Returns `FixtureResponse.required`: whether a fixed agent still makes `call`. None selects the default."""
    citing_faults = [fault for fault in faults if any(evidence.span_id == call.span_id for evidence in fault.evidence)]
    # A contract's selection rule forbids the call itself, and faulty arguments cause the call's failure.
    avoidable = [
        fault
        for fault in citing_faults
        if (fault.layer == "selection" and fault.detector in ("contract", "invalid_call"))
        or (fault.layer == "arguments" and call.failed)
    ]
    if citing_faults and avoidable == citing_faults:
        return False
    if call.failed:
        return False if is_recovered and not citing_faults else None
    return True if citing_faults else None


def _is_failure_in_result(call: ToolCall) -> bool:
    if call.error is not None and call.error.kind == REFUSAL:
        return True
    raised = call.error is not None and call.error.kind is not None and isinstance(call.result, str)
    return is_known(call.result) and read_result_error(call.result) is not None and not raised


def _drop_prose_arguments(arguments: Any) -> dict[str, Any]:
    """A model rewords free text on each run, so it cannot be used to match a response."""
    items = arguments.items() if isinstance(arguments, dict) else ()
    return {key: value for key, value in items if not isinstance(value, str) or len(value.split()) < _MIN_PROSE_WORDS}
