"""The lines of `sidelong export`: the sessions that match the API's filters, one in memory at a time."""

import tempfile
from collections.abc import AsyncGenerator
from typing import BinaryIO

import msgspec

from detectors.pricing import Prices
from sidelong.query_context import QueryContext
from sidelong.session_json import serialize_session
from sidelong.web.parameters import Json, RequestError
from sidelong.web.views import sessions
from sidelong.web.views.session import serialize_usage
from sidelong.web.views.sessions import Cursor, SessionsQuery
from sidelong.web.views.stored import EXPIRED_MESSAGE, StoredSession, load_session
from trajectory.model import Session
from trajectory.system_prompt import read_system_prompt

_ROW_KEYS = ("id", "started_at", "seconds", "evaluated_at", "severity")


async def generate_lines(context: QueryContext, query: SessionsQuery) -> AsyncGenerator[bytes, None]:
    """Lists all sessions before it loads one, since a session that continues meanwhile moves ahead of the cursor."""
    prices = Prices(context.config.prices)
    with tempfile.TemporaryFile() as rows_file:
        await _write_rows(context, query, rows_file)
        rows_file.seek(0)
        for row in map(msgspec.json.decode, rows_file):
            try:
                stored = await load_session(context, row["id"])
            except RequestError:  # It was deleted after it was listed.
                continue
            if stored.evaluation.session.id == row["id"]:  # Otherwise it has joined another session.
                yield msgspec.json.encode(row | _serialize_record(stored, prices)) + b"\n"


async def _write_rows(context: QueryContext, query: SessionsQuery, file: BinaryIO) -> None:
    query = msgspec.structs.replace(query, limit=sessions.MAX_PAGE_SIZE)
    while True:
        page = await sessions.list_sessions(context, query, has_total=False)
        file.writelines(msgspec.json.encode({key: row[key] for key in _ROW_KEYS}) + b"\n" for row in page["sessions"])
        if page["next"] is None:
            return
        query = msgspec.structs.replace(query, cursor=Cursor.parse(page["next"]))


def _serialize_record(stored: StoredSession, prices: Prices) -> Json:
    """Each field has one type in every record, so that a reader can infer a schema."""
    session = stored.evaluation.session
    record = serialize_session(
        stored.evaluation, "open" if stored.is_open else "evaluated", stored.scores, payloads_as_text=True
    )
    system_prompts = list_system_prompts(session)
    return record | {
        "llm_calls": stored.count_model_calls(),
        "expired": EXPIRED_MESSAGE in session.incomplete,
        **serialize_usage(stored, prices),
        "system_prompt": system_prompts[0] if system_prompts else None,
        "other_system_prompts": system_prompts[1:],
        "conversation": [
            {"turn": number} | message
            for number, turn in enumerate(record["turns"], 1)
            for message in turn.pop("messages")
        ],
    }


def list_system_prompts(session: Session) -> list[str]:
    """The distinct prompts in order, with those of calls inside a tool or a guardrail last."""
    calls = [call for call in session.model_calls if not call.extends or call.instructions != call.extends.instructions]
    calls.sort(key=lambda call: call.is_internal)
    return list(dict.fromkeys(filter(None, map(read_system_prompt, calls))))
