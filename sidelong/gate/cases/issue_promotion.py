"""Converts a few sessions of an issue, as different as possible, to golden cases."""

from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from sidelong.gate.cases.model import Case
from sidelong.gate.cases.promotion import promote_session
from sidelong.gate.cases.source_session import load_stored_session
from sidelong.query_context import QueryContext
from sidelong_common.errors import DuplicateIdError, UsageError
from sidelong_common.settings import Settings
from storage import issue_queries, search
from storage.full_text.words import split_query
from storage.issue_queries import Issue
from storage.search import SessionFilter
from trajectory.findings import NEGATIVE_FEEDBACK
from trajectory.model import Session

DEFAULT_CASE_COUNT = 3
MAX_CASE_COUNT = 20
_MAX_LISTED_SESSIONS = 10_000
_MAX_COMPARED_SESSIONS = 60

Features = tuple[set[str], set[str]]
"""The words of the user's messages, and the agent's path: its tools, their failures, and the number of turns."""


class IssuePromotion(Settings, frozen=True):
    issue_id: str
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_CASE_COUNT)] = DEFAULT_CASE_COUNT
    tags: tuple[str, ...] = ()
    keep_personal: bool = False


class PromotedCases(NamedTuple):
    added: list[Case]
    existing_ids: list[str]
    """Of the selected cases that the file already had."""


async def promote_issue(context: QueryContext, request: IssuePromotion, file: Path) -> PromotedCases:
    """Raises UsageError if no session of the issue can be a case."""
    async with context.database.begin_read() as connection:
        if (issue := await issue_queries.load_issue(connection, request.issue_id)) is None:
            raise UsageError(f"there is no issue {request.issue_id!r}")
        matches = await search.list_sessions(
            connection, SessionFilter(issue=issue.id, has_content=True), _MAX_LISTED_SESSIONS
        )
    session_ids = [summary.id for summary in matches]
    features_by_session = {}
    for session_id in session_ids[:: 1 + len(session_ids) // _MAX_COMPARED_SESSIONS]:
        session = (await load_stored_session(context, session_id)).evaluation.session
        if any(turn.input for turn in session.turns):
            features_by_session[session_id] = _extract_features(session)
    if not features_by_session:
        raise UsageError(f"no session of issue {issue.id} has a stored message from the user; they may have expired")
    result, errors = PromotedCases([], []), []
    for session_id in order_by_diversity(features_by_session):
        source = await load_stored_session(context, session_id)
        try:
            case = promote_session(
                *(source.evaluation, source.link, file, context.config),
                findings=_list_forbidden_findings(issue),
                tags=(f"issue-{issue.id}", *request.tags),
                scores=source.scores,
                keep_personal=request.keep_personal,
            )
            result.added.append(case)
        except DuplicateIdError as error:
            result.existing_ids.append(error.id)
        except UsageError as error:  # As when the current configuration no longer gives the finding.
            errors.append(error)
        if len(result.added) + len(result.existing_ids) == request.count:
            break
    if not (result.added or result.existing_ids):
        raise errors[0]
    return result


def _list_forbidden_findings(issue: Issue) -> list[str]:
    """The gate replays a tool's error and gets no rating, so those issues forbid the session's other findings."""
    if issue.detector in ("error", NEGATIVE_FEEDBACK):
        return []
    return [f"{issue.detector}:{issue.subject}" if issue.subject else issue.detector]


def _extract_features(session: Session) -> Features:
    words = set(split_query(" ".join(turn.input or "" for turn in session.turns)))
    return words, {f"{len(session.turns)} turns", *(f"{call.name} {call.failed}" for call in session.tool_calls)}


def order_by_diversity(features_by_session: dict[str, Features]) -> list[str]:
    """Starts with the first session. Each next one is the farthest from all before it. Duplicates are omitted."""
    ordered: list[str] = []
    distances = dict.fromkeys(features_by_session, float("inf"))
    while distances:
        ordered.append(selected_id := max(distances, key=distances.__getitem__))
        selected = features_by_session[selected_id]
        distances = {
            session_id: min(distance, new_distance)
            for session_id, distance in distances.items()
            if (new_distance := _compute_distance(selected, features_by_session[session_id]))
        }
    return ordered


def _compute_distance(left: Features, right: Features) -> float:
    """The sum of the Jaccard distances."""
    return sum(len(first ^ second) / max(1, len(first | second)) for first, second in zip(left, right, strict=True))
