"""Splits a long session into overlapping windows of turns. The split depends only on the traces and their order."""

import math
from collections import deque
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from trajectory.assembly.conventions import Conventions
from trajectory.assembly.origins import select_traces
from trajectory.assembly.reader import SessionReader, Trace
from trajectory.feedback import Feedback
from trajectory.model import Session
from trajectory.otlp.schema import is_later_part

FIRST_WINDOW_TURNS = 64
WINDOW_TURNS = 6
CONTEXT_TURNS = 3
LOOK_AHEAD_TURNS = 2
MAX_TRACES_PER_TURN = 64
"""On average. It ends a window whose traces have few turns or none."""


class WindowStart(msgspec.Struct):
    first_trace_id: str
    context_ids: set[str]
    """The traces that are read first, and belong to the previous window."""
    is_mid_turn: bool
    """The previous window reached a size limit in a turn that may continue."""


class Window(msgspec.Struct):
    session: Session
    foreign_ids: set[str]
    """The traces of `session` that belong to the previous or the next window."""
    next_start: WindowStart | None = None
    """None in the last window."""
    dropped_ids: set[str] = set()
    """The traces of `session` that the next window does not read."""


class WindowReader:
    def __init__(self, traces: Iterable[Trace], conventions: Conventions, limits_turns: bool) -> None:
        """`traces` come in order of start. Without `limits_turns`, only `max_spans` ends a window."""
        self._source, self._conventions, self._limits_turns = iter(traces), conventions, limits_turns
        self._repeated: deque[Trace] = deque()
        self.last_trace_id: str | None = None
        """The windows so far depend on no later trace. None once they depend on the absence of one."""

    def _iterate_traces(self) -> Iterator[Trace]:
        while self._repeated:
            yield self._repeated.popleft()
        for trace in self._source:
            self.last_trace_id = trace.id
            yield trace
        self.last_trace_id = None

    def read_window(self, earlier: Session, start: WindowStart | None) -> Window:
        """Continues `earlier`, which has no turns. `start` is None for the first window."""
        reader, context_ids = SessionReader(earlier, self._conventions), start.context_ids if start else set()
        max_turns = (WINDOW_TURNS if start else FIRST_WINDOW_TURNS) if self._limits_turns else math.inf
        remaining_traces, remaining_spans = max_turns * MAX_TRACES_PER_TURN, self._conventions.max_spans
        next_context: list[Trace] = []
        look_ahead: list[Trace] = []
        context_turn_count = own_turn_count = 0
        is_mid_turn = False
        for trace in self._iterate_traces():
            is_full = remaining_traces <= 0 or remaining_spans <= 0
            starts_window = is_later_part(trace.id) and remaining_spans < self._conventions.max_spans
            if (is_full or starts_window) and any(item.signal == "traces" for item in trace.batches):
                self._repeated.appendleft(trace)
                if not look_ahead:
                    next_context, is_mid_turn = [], reader.may_continue_turn()
                break
            span_count, starts_turn = reader.add_trace(trace, is_context=trace.id in context_ids)
            if trace.id in context_ids:
                context_turn_count = reader.turn_count
                continue
            remaining_traces, remaining_spans = remaining_traces - (span_count > 0), remaining_spans - span_count
            if look_ahead or (starts_turn and own_turn_count >= max_turns):
                look_ahead.append(trace)
                if reader.turn_count - context_turn_count - own_turn_count >= LOOK_AHEAD_TURNS:
                    break
            else:
                own_turn_count = reader.turn_count - context_turn_count
                if next_context or (starts_turn and own_turn_count > max_turns - CONTEXT_TURNS):
                    next_context.append(trace)
        session = reader.build_session()
        if start and session.turns:
            session.turns[0].gaps |= {"earlier_turns", "steps"} if start.is_mid_turn else {"earlier_turns"}
        if not (look_ahead or self._repeated):
            return Window(session, context_ids)
        if is_mid_turn:
            session.turns[-1].gaps |= {"later_spans"}
        self._repeated.extendleft(reversed(overlap := next_context + look_ahead))
        next_start = WindowStart(self._repeated[0].id, {trace.id for trace in next_context}, is_mid_turn)
        dropped_ids = {*session.traces, *(item.trace_id for item in session.feedback)} - {trace.id for trace in overlap}
        return Window(session, context_ids | {trace.id for trace in look_ahead}, next_start, dropped_ids)


class WindowJoiner:
    """Joins consecutive windows into one session, of which it keeps the turns of about `max_spans` latest spans."""

    def __init__(self, max_spans: int) -> None:
        self._max_spans = max_spans
        self._parts: deque[Session] = deque()
        """Each has the totals of those before it."""
        self._feedback: list[Feedback] = []
        self._previous: Session | None = None

    def add_window(self, window: Window) -> None:
        """Call it once the detectors have run, since it changes the window's first turn."""
        session = window.session
        part = select_traces(session, window.dropped_ids) if window.next_start else session
        if self._previous and session.turns:
            session.turns[0].gaps -= {"earlier_turns"}
            _strip_repeated_history(session, self._previous)
        self._parts.append(part)
        self._feedback += (item for item in session.feedback if part is session or item.trace_id in window.dropped_ids)
        self._previous = session
        while len(self._parts) > 1 and part.spans - self._parts[0].spans >= self._max_spans:
            self._parts.popleft()

    def build_session(self) -> Session:
        parts, traces = self._parts, dict(self._parts[0].traces)
        for part in parts:
            traces |= {key: item for key, item in part.traces.items() if item.span_count and not item.earlier}
        session = replace(
            parts[-1],
            traces=traces,
            feedback=self._feedback,
            turns=[turn for part in parts for turn in part.turns],
            model_calls=[call for part in parts for call in part.model_calls],
            tool_calls=[call for part in parts for call in part.tool_calls],
            failures=[failure for part in parts for failure in part.failures],
        )
        if span_count := sum(item.span_count for item in traces.values() if item.earlier):
            message = f"the first {span_count} spans are over the limit of a session, and only detectors read them"
            session.incomplete = [*session.incomplete, message]
            for turn in session.turns[:1]:
                turn.gaps |= {"earlier_turns"}
        return session


def _strip_repeated_history(session: Session, previous: Session) -> None:
    """A window's first call has the whole history, of which the `previous` window kept only the new part."""
    previous_calls = {(call.trace_id, call.span_id): call for call in previous.model_calls if call.extends}
    for call in session.model_calls:
        if call.extends is None and (same := previous_calls.get((call.trace_id, call.span_id))):
            call.prompt, call.extends = same.prompt, same.extends
            vars(call).clear()
