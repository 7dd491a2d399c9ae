"""Decides what an evaluation reads: the whole session, or its traces from a checkpoint on."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from detectors.checkpoints import Checkpoint
from detectors.engine import Engine
from storage import checkpoints, traces
from storage.checkpoints import CheckpointHeader, CheckpointUpdate
from storage.chunks import StoredTrace
from storage.database import Connection
from storage.open_sessions import LeasedSession
from trajectory.model import Session
from trajectory.otlp.schema import is_later_part


@dataclass(slots=True)
class SessionInput:
    leased: LeasedSession
    traces: list[StoredTrace]
    """In order of start, and without their chunks until `ChunkLoader` loads them."""
    has_checkpoints: bool = False
    checkpoint: CheckpointHeader | None = None
    encoded_state: bytes | None = None


async def load_inputs(
    connection: Connection, sessions: list[LeasedSession], engine: Engine, needs_history: Callable[[str], bool]
) -> list[SessionInput]:
    """For a session id that satisfies `needs_history`, at least `max_spans` spans are read."""
    headers = await checkpoints.load_headers(connection, [leased.session_id for leased in sessions])
    inputs = {leased.session_id: SessionInput(leased, [], leased.session_id in headers) for leased in sessions}
    for session_id, session_headers in headers.items():
        item, history_spans = inputs[session_id], engine.conventions.max_spans if needs_history(session_id) else 0
        max_span_count = session_headers[-1].span_count - history_spans
        usable = [
            header
            for header in session_headers
            if header.until_ns < item.leased.changed_from_ns
            and header.span_count <= max_span_count
            and header.engine_digest == engine.digest
        ]
        if usable and (state := await checkpoints.load_state(connection, session_id, usable[-1].window_count)):
            item.checkpoint, item.encoded_state = usable[-1], state
            first = item.checkpoint.first_start_ns, item.checkpoint.first_trace_id
            item.traces = await traces.load_headers_from(connection, session_id, first)
    whole_ids = [session_id for session_id, item in inputs.items() if item.checkpoint is None]
    for session_id, session_traces in (await traces.load_trace_headers(connection, whole_ids)).items():
        inputs[session_id].traces = session_traces
    return list(inputs.values())


def select_changed_turns(session: Session, item: SessionInput, session_traces: list[StoredTrace]) -> Session:
    """A checkpoint shows that the last evaluation read the unchanged turns. Without one, all turns are kept."""
    if item.checkpoint is None:
        return session
    changed_ids = {trace.trace_id.hex() for trace in session_traces if trace.start >= item.leased.changed_from_ns}
    turns = [turn for turn in session.turns if any(step.trace_id in changed_ids for step in turn.steps)]
    return replace(session, turns=turns)


class CheckpointRecorder:
    """Collects the checkpoints of one evaluation, in the form in which they are stored."""

    def __init__(self, item: SessionInput, engine: Engine) -> None:
        self._item, self._engine = item, engine
        self._starts: dict[str, int] = {}
        self.update = CheckpointUpdate(item.leased.session_id, item.checkpoint.window_count if item.checkpoint else 0)

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        if checkpoint.last_trace_id is None:
            return
        starts = self._starts = self._starts or {trace.trace_id.hex(): trace.start for trace in self._item.traces}
        resumed, until_ns = self._item.checkpoint, starts[checkpoint.last_trace_id]
        if checkpoint.last_trace_id == checkpoint.first_trace_id and is_later_part(checkpoint.first_trace_id):
            until_ns -= 1  # A later part ends the window unread, and its start is fixed, so it may grow.
        header = CheckpointHeader(
            checkpoint.window_count,
            self._engine.digest,
            starts[checkpoint.first_trace_id],
            bytes.fromhex(checkpoint.first_trace_id),
            max(until_ns, resumed.until_ns if resumed else 0),
            checkpoint.span_count,
        )
        self.update.add_checkpoint(header, checkpoint.state)
