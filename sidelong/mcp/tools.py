"""The MCP tools, over the API's views. The SDK sends each docstring to the model as the tool's description."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from pydantic import Field

from sidelong.gate.cases.issue_promotion import DEFAULT_CASE_COUNT, MAX_CASE_COUNT, IssuePromotion, promote_issue
from sidelong.gate.cases.promotion import list_case_notes
from sidelong.query_context import QueryContext
from sidelong.session_export import list_system_prompts
from sidelong.session_json import serialize_session, serialize_tool_call
from sidelong.web.links import build_session_url
from sidelong.web.parameters import Json, Parameters, RequestError, validate_fields
from sidelong.web.views import dataset, issues, sessions
from sidelong.web.views.stored import load_session
from trajectory.findings import Severity
from trajectory.model import Session, ToolCall

_STEPS_PER_PAGE = 40
_MAX_EVIDENCE_PER_FINDING = 5

Limit = Annotated[int, Field(ge=1, le=50)]
Time = Annotated[str | None, Field(description="An age such as 24h or 7d, or a time such as 2026-10-20T10:00Z")]


class Tools:
    def __init__(self, context: QueryContext) -> None:
        self._context = context

    async def list_issues(
        self,
        status: Literal["open", "resolved", "muted", "all"] = "open",
        service: str | None = None,
        agent: str | None = None,
        since: Time = None,
        limit: Limit = 20,
        page: int = 1,
    ) -> Any:
        """List the agents' issues, the most severe and most frequent first. An issue groups sessions with one fault."""
        query = _validate(
            issues.IssuesQuery, status=status, service=service, agent=agent, since=since, limit=limit, page=page
        )
        return await issues.list_issues(self._context, query)

    async def get_issue(self, issue_id: str) -> Any:
        """Read one issue: its size and trend, the evidence in its latest sessions, and the agent's system prompt.

        `suspects` says what sets its sessions apart from the others, such as a version, a model or a prompt, with both
        rates and, for a prompt or a tool's schema, the diff.
        """
        report = await issues.get_issue(self._context, _validate(issues.IssueQuery, id=issue_id))
        system_prompts: list[str] = []
        for example in report.examples[:1]:
            system_prompts = list_system_prompts(
                (await load_session(self._context, example.session_id)).evaluation.session
            )
        trend = report.trend and {
            "since": report.trend[0].since,
            "until": report.trend[-1].until,
            "session_counts": [bucket.session_count for bucket in report.trend],
        }
        return msgspec.structs.asdict(report) | {"trend": trend or None, "system_prompts": system_prompts}

    async def search_sessions(
        self,
        q: Annotated[str | None, Field(description="Whole words that all occur in messages or tool calls")] = None,
        issue_id: str | None = None,
        service: str | None = None,
        agent: str | None = None,
        version: str | None = None,
        tool: str | None = None,
        failed_tool: str | None = None,
        detector: str | None = None,
        severity: Annotated[Severity | None, Field(description="The lowest severity of a finding")] = None,
        feedback: Literal["negative", "positive", "any", "none"] | None = None,
        since: Time = None,
        until: Time = None,
        limit: Limit = 20,
        cursor: Annotated[str | None, Field(description="The `next` of the previous result")] = None,
    ) -> Any:
        """List the sessions that match all of the given filters, newest first, with their findings and scores."""
        query = _validate(
            sessions.SessionsQuery,
            q=q,
            issue=issue_id,
            service=service,
            agent=agent,
            version=version,
            tool=tool,
            failed_tool=failed_tool,
            detector=detector,
            severity=severity,
            feedback=feedback,
            since=since,
            until=until,
            limit=limit,
            cursor=cursor,
        )
        page = await sessions.list_sessions(self._context, query)
        return {key: page[key] for key in ("total", "next", "sessions")}

    async def get_session(
        self,
        session_id: str,
        offset: Annotated[int | None, Field(ge=0, description="The index of the first step")] = None,
        limit: Limit = _STEPS_PER_PAGE,
    ) -> Any:
        """Read one session: its findings, scores, feedback, system prompt, and its messages and tool calls in order.

        Without `offset`, a long session starts shortly before the evidence of its most severe finding. A lower `limit`
        leaves more room for long texts.
        """
        stored = await load_session(
            self._context, _validate(dataset.PromotionRequest, session_id=session_id).session_id
        )
        session, findings = stored.evaluation.session, stored.evaluation.findings
        document = serialize_session(stored.evaluation, "open" if stored.is_open else "evaluated", stored.scores)
        del document["turns"], document["tool_calls"]
        for finding in document["findings"]:
            del finding["span_ids"], finding["evidence"][_MAX_EVIDENCE_PER_FINDING:]
        steps = list(_serialize_steps(session))
        if offset is None:
            cited_ids = {evidence.span_id for finding in findings[:1] for evidence in finding.evidence}
            cited_index = next((index for index, step in enumerate(steps) if step["span_id"] in cited_ids), 0)
            offset = max(0, min(cited_index - limit // 2, len(steps) - limit))
        return document | {
            "url": build_session_url(self._context.config.base_url, session.id),
            "system_prompts": list_system_prompts(session),
            "step_count": len(steps),
            "offset": offset,
            "steps": steps[offset : offset + limit],
        }

    async def promote_case(
        self,
        session_id: str | None = None,
        issue_id: str | None = None,
        count: Annotated[int, Field(ge=1, le=MAX_CASE_COUNT, description="For an issue")] = DEFAULT_CASE_COUNT,
    ) -> Any:
        """Append regression cases to the project's dataset file: one for a session, or a few diverse ones for an issue.

        Pass either `session_id` or `issue_id`. Cases quote conversations: have the user read them before a commit.
        """
        if (session_id is None) == (issue_id is None):
            raise RequestError(400, "expected either `session_id` or `issue_id`")
        if session_id is not None:
            return await dataset.add_to_dataset(
                self._context, _validate(dataset.PromotionRequest, session_id=session_id)
            )
        file = self._context.config.dataset
        result = await promote_issue(self._context, _validate(IssuePromotion, issue_id=issue_id, count=count), file)
        return {
            "file": str(file.absolute()),
            "case_ids": [case.id for case in result.added],
            "existing_case_ids": result.existing_ids,
            "notes": list(dict.fromkeys(note for case in result.added for note in list_case_notes(case))),
        }


def _validate(parameters_type: type[Parameters], **arguments: Any) -> Parameters:
    return validate_fields({key: value for key, value in arguments.items() if value is not None}, parameters_type)


def _serialize_steps(session: Session) -> Iterator[Json]:
    for number, turn in enumerate(session.turns, 1):
        indexes = {step: index for index, step in enumerate(turn.steps)}
        entries = [(step, {"role": role, "text": str(text)}) for role, text, step in turn.messages]
        entries += [(step, _serialize_call(step)) for step in turn.steps if type(step) is ToolCall]
        for step, fields in sorted(entries, key=lambda entry: indexes.get(entry[0], 0)):
            yield {"turn": number, "span_id": step.span_id} | fields


def _serialize_call(call: ToolCall) -> Json:
    fields = serialize_tool_call(call, payloads_as_text=True)
    return {"role": "tool"} | {key: fields[key] for key in ("name", "arguments", "result", "error", "ran", "approval")}
