"""Loads the session to promote, from trace files or the database."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import anyio

from sidelong.cli.terminal import escape_for_terminal
from sidelong.config import Config
from sidelong.file_sessions import evaluate_files
from sidelong.query_context import QueryContext, open_query_context
from sidelong.web.links import build_session_url
from sidelong_common.errors import UsageError
from storage import erasure, scores, traces
from storage.chunks import Unpacker
from storage.score import Score
from trajectory.findings import Evaluation


class SourceSession(NamedTuple):
    evaluation: Evaluation
    link: str = ""
    scores: Sequence[Score] = ()


def load_from_files(session_id: str, files: list[Path], config: Config) -> SourceSession:
    if matches := [evaluation for evaluation in evaluate_files(files, config) if evaluation.session.id == session_id]:
        return SourceSession(matches[0])
    raise UsageError(escape_for_terminal(f"the traces have no session {session_id}"))


def load_from_database(requested_id: str, config: Config) -> SourceSession:
    """Evaluates the session now, without waiting for its quiet window."""

    async def load_in_context() -> SourceSession:
        async with open_query_context(config) as context:
            return await load_stored_session(context, requested_id)

    return anyio.run(load_in_context)


async def load_stored_session(context: QueryContext, requested_id: str) -> SourceSession:
    async with context.database.begin_read() as connection:
        if (session_id := await traces.resolve_session_id(connection, requested_id)) is None:
            raise UsageError(escape_for_terminal(f"there is no session {requested_id}"))
        stored = (await traces.load_traces(connection, [session_id], context.config.reading.max_spans)).get(session_id)
        if not stored:
            raise UsageError(escape_for_terminal(f"the spans of {requested_id} have expired"))
        session_scores = (await scores.load_scores(connection, [session_id])).get(session_id, [])
        has_expired_turns = bool(await erasure.find_partly_expired_sessions(connection, [session_id]))
    return SourceSession(
        context.engine.evaluate(session_id, Unpacker()(stored), has_expired_turns=has_expired_turns),
        build_session_url(context.config.base_url, session_id),
        session_scores,
    )
