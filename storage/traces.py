"""The `traces` and `chunks` tables: storing records, and loading them by session."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from operator import itemgetter

from msgspec.structs import astuple

from storage import grouping, open_sessions, prefixes
from storage.chunk_format import Prefixes, encode_chunk, list_digests
from storage.chunks import FragmentsByTrace, StoredTrace, TraceState, get_trace_order, split_at_span_limit
from storage.database import Connection, Row
from storage.expiry import CHUNK_ARRIVAL, FROM_CHUNKS
from storage.grouping import Membership, TraceMoves
from storage.open_sessions import EvaluationWindow
from storage.record_splitting import RecordSplitter, UnsplitChunk
from storage.trace_parts import add_to_trace, get_part_id_range
from trajectory.otlp.schema import TRACE_ID_LENGTH

_STATE_COLUMNS = (
    *("session_id", "precedence", "start_ns", "spans", "refused", "size", "record_keys"),
    *("user_hash", "user_precedence", "is_continued"),
)
_HEADER_COLUMNS = "trace_id, start_ns, spans, refused, is_continued, size, id"
_STATE_COLUMN_LIST = ", ".join(_STATE_COLUMNS)
_SELECT_STATES = f"SELECT trace_id, {_STATE_COLUMN_LIST} FROM traces WHERE trace_id"
_UPSERT_STATES = (
    f"INSERT INTO traces (trace_id, arrived_at, {_STATE_COLUMN_LIST}) VALUES {{rows}} "
    "ON CONFLICT (trace_id) DO UPDATE SET "
    f"{', '.join(f'{column} = excluded.{column}' for column in _STATE_COLUMNS)} RETURNING id, trace_id"
)
# One statement, so that a concurrent deletion cannot separate a chunk from its prefixes. Those have no trace key.
_SELECT_CONTENT = (
    "WITH RECURSIVE selected AS (SELECT id, arrived_at FROM traces WHERE id IN ({values})), "
    f"{prefixes.build_chain_sql('SELECT digest FROM prefix_references WHERE trace IN (SELECT id FROM selected)')} "
    f"SELECT trace, chunks.id, {CHUNK_ARRIVAL}, CAST(NULL AS BYTEA), CAST(NULL AS BYTEA), data "
    "FROM selected AS traces JOIN chunks ON trace = traces.id "
    f"UNION ALL SELECT NULL, NULL, NULL, {prefixes.CHAIN_COLUMNS} FROM chain WHERE digest IS NOT NULL"
)


async def add_fragments(
    transaction: Connection,
    fragments: FragmentsByTrace,
    window: EvaluationWindow,
    max_spans: int,
    splitter: RecordSplitter,
) -> set[bytes]:
    """Store the new records of `fragments`, and open their sessions. Returns the traces skipped as locked."""
    states, locked_ids = await grouping.lock_traces(transaction, fragments, _load_states)
    previous = {trace_id: Membership(state.session_id, state.user_hash) for trace_id, state in states.items()}
    chunks: dict[bytes, UnsplitChunk] = {}
    for trace_id, trace_fragments in fragments.items():
        if trace_id not in locked_ids:
            chunks |= add_to_trace(states, trace_id, trace_fragments, max_spans)
    changed = {trace_id: states[trace_id] for trace_id in chunks}
    moves = await grouping.assign_sessions(transaction, changed, previous)
    keys = await transaction.execute_values(
        _UPSERT_STATES, [(trace_id, transaction.now, *astuple(state)) for trace_id, state in changed.items()]
    )
    await _add_chunks(transaction, {key: chunks[trace_id] for key, trace_id in keys if chunks[trace_id]}, splitter)
    changed_from_ns: dict[str, int] = {}
    for state in changed.values():
        changed_from_ns[state.session_id] = min(state.start, changed_from_ns.get(state.session_id, state.start))
    changed_session_ids = set(changed_from_ns)
    if moves:
        changed_session_ids.update(await grouping.move_results(transaction, moves))
        _add_moved_starts(changed_from_ns, moves, changed)
    await open_sessions.touch_sessions(transaction, changed_session_ids, window, changed_from_ns)
    return locked_ids


async def _add_chunks(transaction: Connection, chunks: dict[int, UnsplitChunk], splitter: RecordSplitter) -> None:
    """`chunks` is by trace key."""
    candidates = {digest for chunk in chunks.values() for digest in splitter.plan_chunk(chunk)}
    stored_digests = await prefixes.lock_stored_digests(transaction, candidates)
    rows, new_prefixes, references = [], Prefixes(), list[tuple[int, bytes]]()
    for key, chunk in chunks.items():
        split_chunk = splitter.split_chunk(chunk, stored_digests, new_prefixes)
        rows.append((key, encode_chunk(split_chunk), transaction.now))
        if candidates:
            references += [(key, digest) for digest in list_digests(split_chunk)]
    await transaction.execute_values("INSERT INTO chunks (trace, data, arrived_at) VALUES {rows}", rows)
    if references:
        await prefixes.add_prefixes(transaction, new_prefixes, references)


def _add_moved_starts(changed_from_ns: dict[str, int], moves: TraceMoves, states: dict[bytes, TraceState]) -> None:
    """A trace that moves changes both sessions. The start of one that `states` lacks is unknown."""
    for source_id, moved in moves.items():
        for trace_id, target_id in moved.items():
            start = states[trace_id].start if trace_id in states else 0
            for session_id in (source_id, target_id):
                changed_from_ns[session_id] = min(start, changed_from_ns.get(session_id, start))


async def _load_states(connection: Connection, trace_ids: Collection[bytes]) -> dict[bytes, TraceState]:
    """Includes the later parts of the traces."""
    rows = await connection.execute_in(f"{_SELECT_STATES} IN ({{values}})", values=trace_ids)
    for trace_id in [row[0] for row in rows if row[-1]]:
        rows += await connection.execute(f"{_SELECT_STATES} BETWEEN ? AND ?", *get_part_id_range(trace_id))
    return {row[0]: TraceState(*row[1:]) for row in rows}


async def load_traces(
    connection: Connection, session_ids: Collection[str], max_spans: float
) -> dict[str, list[StoredTrace]]:
    """Return each session's traces, with the chunks of the latest `max_spans` spans."""
    sessions = await load_trace_headers(connection, session_ids)
    await load_chunks(connection, sessions.values(), max_spans)
    return sessions


async def load_trace_headers(connection: Connection, session_ids: Collection[str]) -> dict[str, list[StoredTrace]]:
    """Return each session's traces in order of start, without their chunks. Sessions with none are omitted."""
    sessions: dict[str, list[StoredTrace]] = {}
    for session_id, *header in await connection.execute_in(
        f"SELECT session_id, {_HEADER_COLUMNS} FROM traces WHERE session_id IN ({{values}})", values=session_ids
    ):
        sessions.setdefault(session_id, []).append(_build_header(*header))
    for headers in sessions.values():
        headers.sort(key=get_trace_order)
    return sessions


async def load_headers_from(connection: Connection, session_id: str, first: tuple[int, bytes]) -> list[StoredTrace]:
    """As `load_trace_headers`, from the trace whose start and id are `first`."""
    sql = f"SELECT {_HEADER_COLUMNS} FROM traces WHERE session_id = ? AND start_ns >= ?"
    headers = (_build_header(*row) for row in await connection.execute(sql, session_id, first[0]))
    return sorted((header for header in headers if get_trace_order(header) >= first), key=get_trace_order)


def _build_header(
    trace_id: bytes, start: int, spans: int, refused: int, is_continued: int, size: int, key: int
) -> StoredTrace:
    return StoredTrace(trace_id, start, spans, refused, is_continued, [], size, key)


async def load_chunks(connection: Connection, sessions: Iterable[list[StoredTrace]], max_spans: float) -> None:
    """The traces before each session's latest `max_spans` spans get no chunks, and their spans count as refused."""
    selected = []
    for traces in sessions:
        skipped, latest = split_at_span_limit(traces, max_spans)
        selected += latest
        for trace in skipped:
            trace.refused, trace.spans = trace.refused + trace.spans, 0
    await load_trace_chunks(connection, selected)


async def load_trace_chunks(connection: Connection, traces: Iterable[StoredTrace]) -> None:
    """Load the chunks of `traces`, and their prefixes."""
    traces_by_key = {trace.key: trace for trace in traces}
    rows = await connection.execute_in(_SELECT_CONTENT, values=traces_by_key)
    stored_prefixes = {digest: (parent, data) for _, _, _, digest, parent, data in rows if digest}
    get_prefix, trace = stored_prefixes.get if stored_prefixes else None, None
    for trace_key, key, arrived_at, _, _, data in sorted([row for row in rows if row[3] is None], key=itemgetter(0, 1)):
        if trace is None or trace.key != trace_key:
            trace = traces_by_key[trace_key]
            trace.chunks, trace.chunk_keys, trace.chunk_arrival_times, trace.get_prefix = [], [], [], get_prefix
        trace.chunks.append(data)
        trace.chunk_keys.append(key)
        trace.chunk_arrival_times.append(arrived_at)


async def find_sharing_traces(connection: Connection, trace_keys: Collection[int]) -> set[int]:
    """Return those of `trace_keys` that refer to a prefix."""
    sql = "SELECT DISTINCT trace FROM prefix_references WHERE trace IN ({values})"
    return {key for (key,) in await connection.execute_in(sql, values=trace_keys)}


async def load_trace(connection: Connection, session_id: str, trace_id: str | None) -> list[StoredTrace]:
    """Load the trace `trace_id` of the session, or else its last trace. Empty if the session has none."""
    rows = await connection.execute(
        f"SELECT {_HEADER_COLUMNS} FROM traces WHERE session_id = ? AND spans > 0 "
        "ORDER BY trace_id = ? DESC, start_ns DESC LIMIT 1",
        *(session_id, bytes.fromhex(trace_id or "")),
    )
    await load_trace_chunks(connection, found := [_build_header(*row) for row in rows])
    return found


async def find_part(connection: Connection, trace_id: bytes, span_id: str | None) -> tuple[str, bytes] | None:
    """Return the session id and the id of the part with `span_id`, else of `trace_id` unless its spans have expired.

    `trace_id` is the id of a trace or of any of its parts.
    """
    states = await _load_states(connection, [trace_id[:TRACE_ID_LENGTH]])
    if trace_id not in states:
        return None

    def rank_part(part_id: bytes) -> tuple[bool, bool, bool, int]:
        state = states[part_id]
        has_span = span_id is not None and span_id in state.record_keys.hex(" ", 8)
        return not has_span, not state.spans, part_id != trace_id, state.start

    part_id = min(states, key=rank_part)
    return states[part_id].session_id, part_id


async def has_lost_records(connection: Connection, session_id: str, loaded: Iterable[StoredTrace]) -> bool:
    """Whether the session is smaller than when `loaded` was read, as it is after retention or `forget`."""
    [(size,)] = await connection.execute("SELECT coalesce(sum(size), 0) FROM traces WHERE session_id = ?", session_id)
    return int(size) < sum(trace.size for trace in loaded)


async def append_chunk(transaction: Connection, session_id: str, trace_id: bytes, chunk: bytes) -> None:
    """Add Sidelong's own records to a trace, unless it has left the session. The session is not opened."""
    sql = "INSERT INTO chunks (trace, data) SELECT id, ? FROM traces WHERE trace_id = ? AND session_id = ?"
    await transaction.execute(sql, chunk, trace_id, session_id)


async def get_last_chunk_key(connection: Connection) -> int:
    [(key,)] = await connection.execute("SELECT coalesce(max(id), 0) FROM chunks")
    return int(key)


async def load_chunks_after(connection: Connection, key: int, limit: int) -> list[Row]:
    """Return the key, session id and data of the chunks after `key`, in order of arrival."""
    return await connection.execute(
        f"SELECT chunks.id, session_id, data {FROM_CHUNKS} WHERE chunks.id > ? ORDER BY chunks.id LIMIT ?",
        *(key, limit),
    )


async def resolve_session_id(connection: Connection, session_id: str) -> str | None:
    """Resolve a session's id, its alias, or the id of one of its traces, as in a link sent before the root span."""
    rows = await connection.execute("SELECT session_id FROM traces WHERE session_id = ? LIMIT 1", session_id)
    rows = rows or await connection.execute("SELECT id FROM sessions WHERE id = ?", session_id)  # If it has expired.
    rows = rows or await connection.execute("SELECT session_id FROM session_aliases WHERE alias = ?", session_id)
    with suppress(ValueError):
        trace_id = bytes.fromhex(session_id)
        rows = rows or await connection.execute("SELECT session_id FROM traces WHERE trace_id = ?", trace_id)
    return rows[0][0] if rows else None
