"""Groups spans from files into sessions in a temporary database, so that memory use is bounded."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Self

from msgspec.structs import astuple, replace

from storage.chunk_format import Prefix, compress_prefixes, encode_chunk
from storage.chunks import FragmentsByTrace, StoredTrace, TraceState, Unpacker, get_trace_order
from storage.database import StorageError
from storage.record_splitting import RecordSplitter
from storage.session_users import SessionsByUser, assign_session, get_declared_id
from storage.trace_parts import add_to_trace, get_part_id_range
from trajectory.assembly.reader import Trace

MAX_BUFFER_BYTES = 8 * 2**20
_FRAGMENT_OVERHEAD_BYTES = 500

_STATE_COLUMNS = ", ".join(TraceState.__struct_fields__)
_SCHEMA = f"""
    PRAGMA temp_store = FILE;
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -32000;
    CREATE TABLE traces (trace_id BLOB PRIMARY KEY, {_STATE_COLUMNS}) WITHOUT ROWID;
    CREATE TABLE chunks (trace_id BLOB, chunk BLOB);
    CREATE TABLE prefixes (digest BLOB PRIMARY KEY, parent BLOB, data BLOB);
"""
_SELECT_STATES = f"SELECT trace_id, {_STATE_COLUMNS} FROM traces WHERE trace_id BETWEEN ? AND ?"
_SAVE_STATE = f"REPLACE INTO traces VALUES (?{', ?' * len(TraceState.__struct_fields__)})"
_SELECT_TRACES_WITH_SHARED_IDS = """
    SELECT get_declared_id(session_id) AS declared_id, user_hash, trace_id FROM traces WHERE declared_id IN (
        SELECT get_declared_id(session_id) FROM traces WHERE user_hash <> ''
        GROUP BY 1 HAVING count(DISTINCT user_hash) > 1
    ) ORDER BY declared_id, user_hash = '', start, trace_id
"""
_SELECT_TRACES_IN_ORDER = """
    SELECT session_id, trace_id, start, spans, refused, is_continued FROM traces WHERE spans > 0
    ORDER BY min(start) OVER (PARTITION BY session_id), session_id
"""


class _StoredDigests:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def __contains__(self, digest: object) -> bool:
        return self._database.execute("SELECT 1 FROM prefixes WHERE digest = ?", (digest,)).fetchone() is not None


class Spool:
    def __init__(self, max_spans: int) -> None:
        self._max_spans = max_spans
        self._buffer: FragmentsByTrace = {}
        self._buffer_size, self._splitter = 0, RecordSplitter()

    def __enter__(self) -> Self:
        self._database = sqlite3.connect("", check_same_thread=False)  # An unnamed database is deleted on close.
        self._database.executescript(_SCHEMA)
        self._database.create_function("get_declared_id", 1, get_declared_id, deterministic=True)
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._database.close()
        if isinstance(error, sqlite3.OperationalError):
            raise StorageError(f"the temporary directory (TMPDIR) cannot hold the spans: {error}") from error

    def add(self, fragments: FragmentsByTrace) -> None:
        """Buffers `fragments`, since a file may have one span of a long trace on each line."""
        for trace_id, trace_fragments in fragments.items():
            self._buffer.setdefault(trace_id, []).extend(trace_fragments)
            for fragment in trace_fragments:
                self._buffer_size += (
                    _FRAGMENT_OVERHEAD_BYTES + len(fragment.resource) + sum(map(len, fragment.records.values()))
                )
        if self._buffer_size > MAX_BUFFER_BYTES:
            self._flush_buffer()

    def count_sessions(self) -> int:
        self._separate_users()
        return self._query_count("SELECT count(DISTINCT session_id) FROM traces WHERE spans > 0")

    def count_traces_without_spans(self) -> int:
        """These traces have only log records."""
        return self._query_count("SELECT count(*) FROM traces WHERE spans = 0")

    def iter_sessions(self) -> Iterator[tuple[str, Iterable[Trace]]]:
        """Yield each session that has a span, ordered by start time."""
        self._separate_users()
        self._database.execute("CREATE INDEX IF NOT EXISTS chunks_by_trace ON chunks (trace_id)")
        unpacker = Unpacker()
        for session_id, rows in groupby(self._database.execute(_SELECT_TRACES_IN_ORDER), itemgetter(0)):
            traces = [StoredTrace(*row[1:]) for row in rows]
            yield session_id, unpacker(map(self._load_chunks, sorted(traces, key=get_trace_order)))

    def _flush_buffer(self) -> None:
        execute = self._database.execute
        for trace_id, fragments in self._buffer.items():
            rows = execute(_SELECT_STATES, (trace_id, get_part_id_range(trace_id)[1]))
            states = {row[0]: TraceState(*row[1:]) for row in rows}
            for part_id, chunk in add_to_trace(states, trace_id, fragments, self._max_spans).items():
                split_chunk, new_prefixes = self._splitter.split_locally(chunk, _StoredDigests(self._database))
                execute("INSERT INTO chunks VALUES (?, ?)", (part_id, encode_chunk(split_chunk)))
                for digest, prefix in compress_prefixes(new_prefixes).items():
                    execute("INSERT INTO prefixes VALUES (?, ?, ?)", (digest, *prefix))
                execute(_SAVE_STATE, (part_id, *astuple(states[part_id])))
        self._buffer, self._buffer_size = {}, 0

    def _separate_users(self) -> None:
        self._flush_buffer()
        for declared_id, rows in groupby(
            self._database.execute(_SELECT_TRACES_WITH_SHARED_IDS).fetchall(), itemgetter(0)
        ):
            sessions: SessionsByUser = {}
            self._database.executemany(
                "UPDATE traces SET session_id = ? WHERE trace_id = ?",
                [(assign_session(sessions, declared_id, user_hash, key), key) for _, user_hash, key in rows],
            )

    def _query_count(self, query: str) -> int:
        self._flush_buffer()
        return int(self._database.execute(query).fetchone()[0])

    def _load_chunks(self, trace: StoredTrace) -> StoredTrace:
        query = "SELECT chunk FROM chunks WHERE trace_id = ? ORDER BY rowid"
        chunks = [chunk for [chunk] in self._database.execute(query, (trace.trace_id,))]
        return replace(trace, chunks=chunks, get_prefix=self._load_prefix)

    def _load_prefix(self, digest: bytes) -> Prefix | None:
        return next(self._database.execute("SELECT parent, data FROM prefixes WHERE digest = ?", (digest,)), None)
