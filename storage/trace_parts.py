"""Continues a trace that reaches `max_spans` in further parts, in order of arrival. No I/O.

Each part is stored and read as a trace of its own, so an evaluation reads only the parts that have changed, one at a
time. A later part starts 1 ns after the previous one, and its id is the trace's id followed by its index.
"""

from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from storage.chunks import MAX_TIMESTAMP_NS, TraceFragment, TraceState
from storage.record_splitting import UnsplitChunk

MAX_PARTS = 100
MAX_LATER_PART_SPANS = 10_000  # The last part is read whole whenever it grows.

_SUFFIX_LENGTH = 8
_get_identity = attrgetter("session_id", "precedence", "user_hash", "user_precedence")


def get_part_id_range(trace_id: bytes) -> tuple[bytes, bytes]:
    """The lowest and the highest id that a later part can have."""
    return trace_id + bytes(_SUFFIX_LENGTH), trace_id + b"\xff" * _SUFFIX_LENGTH


def add_to_trace(
    states: dict[bytes, TraceState],
    trace_id: bytes,
    fragments: Sequence[TraceFragment],
    max_spans: int,
    max_parts: int = MAX_PARTS,
) -> dict[bytes, UnsplitChunk]:
    """Returns the records to store, by the id of each part that has changed.

    `states` must have the stored parts of the trace, and gains the new ones. Each fragment gets its counts.
    """
    if (state := states.get(trace_id)) is None:
        state = states[trace_id] = TraceState(trace_id.hex())
    for fragment in fragments:
        fragment.stored, fragment.pending = 0, fragment.records
        if fragment.start < state.start and not state.is_continued:
            state.start = fragment.start
    part_ids = sorted(key for key in states if key.startswith(trace_id)) if state.is_continued else [trace_id]
    chunks = {}
    for part_id in part_ids:
        identity = _get_identity(state := states[part_id])
        capacity = max_spans if part_id == trace_id else min(max_spans, MAX_LATER_PART_SPANS)
        if (chunk := state.add_fragments(fragments, capacity)) or _get_identity(state) != identity:
            chunks[part_id] = chunk
        if part_id != part_ids[-1] or not (pending := [fragment for fragment in fragments if fragment.pending]):
            continue
        chunks[part_id] = chunk
        if len(part_ids) < max_parts and state.start < MAX_TIMESTAMP_NS:  # Log records alone give no start.
            index = int.from_bytes(part_id.removeprefix(trace_id)) + 1
            part_ids.append(next_id := trace_id + index.to_bytes(_SUFFIX_LENGTH))
            states[next_id] = replace(
                state, start=state.start + 1, spans=0, refused=0, size=0, record_keys=b"", is_continued=0
            )
            state.is_continued = 1
        else:
            state.refused += sum(len(fragment.pending) for fragment in pending if fragment.signal == "traces")
    return chunks
