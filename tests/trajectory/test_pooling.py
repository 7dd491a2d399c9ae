"""A long trace is read through pools, which changes its memory use and not its content."""

import json
import tracemalloc

import msgspec
import pytest

from sidelong.config import Config
from sidelong.file_sessions import evaluate_files
from storage import chunks as stored_chunks
from storage.chunk_format import SplitBatch, compress_prefixes, encode_chunk
from storage.chunks import StoredTrace, Unpacker
from storage.record_splitting import RecordSplitter, hash_record
from testkit.paths import DATA
from testkit.spans import Trace, to_key_values
from trajectory.assembly import prompt_pool, tree
from trajectory.assembly.conventions import Conventions
from trajectory.assembly.reader import read_session
from trajectory.model import Step
from trajectory.otlp import spans

RECORDINGS = [
    *(f"coding_agents/{name}" for name in ("claude-code", "claude-code-logs", "codex", "gemini-cli")),
    *(f"stacks/{name}" for name in ("langgraph-openinference", "openai-otel-logs", "openai-otel-v2-logs", "strands")),
]


def describe_recording(name):
    def describe_step(step):
        return [value.span_id if isinstance(value, Step) else value for value in msgspec.structs.astuple(step)]

    return [
        (evaluation.session.id, turn.input, turn.output, turn.gaps, list(map(describe_step, turn.steps)))
        for evaluation in evaluate_files(sorted((DATA / name).glob("*.jsonl.gz")), Config())
        for turn in evaluation.session.turns
    ]


def pool_every_trace(monkeypatch):
    monkeypatch.setattr(spans, "MAX_PARSED_BYTES", 0)
    monkeypatch.setattr(stored_chunks, "MAX_PARSED_BYTES", 0)
    monkeypatch.setattr(stored_chunks, "MAX_DECOMPRESSED_BYTES", 0)
    monkeypatch.setattr(tree, "MAX_UNPOOLED_SPANS", 0)
    monkeypatch.setattr(prompt_pool, "MAX_UNPOOLED_LENGTH", 0)


def read_with_peak_bytes(stored):
    conventions = Conventions(Config().reading, frozenset())
    tracemalloc.start()
    try:
        return read_session("s", Unpacker()([stored]), conventions), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", RECORDINGS)
def test_pooled_recording_equals_unpooled(name, monkeypatch):
    expected = describe_recording(name)
    pool_every_trace(monkeypatch)
    monkeypatch.setattr(prompt_pool, "MIN_SEGMENT_LENGTH", 50)
    assert expected and describe_recording(name) == expected


@pytest.mark.parametrize(("as_request", "is_split"), [(False, True), (True, True), (False, False)])
def test_repeated_history_is_held_once(as_request, is_split):
    trace = Trace("s")
    trace.add_user_message("Review the library.")
    for index in range(100):
        trace.add_tool_call("read_file", {"index": index}, f"line {index} " * 1000)
    if as_request:  # The history is then a list that the dialect decodes from each span.
        for span in trace.children[::2]:
            history = next(pair.value.string_value for pair in span.attributes if pair.key == "gen_ai.input.messages")
            request = {"openinference.span.kind": "LLM", "input.value": f'{{"messages": {history}}}'}
            span.ClearField("attributes")
            span.attributes.extend(to_key_values(request))
    records = [span.SerializeToString() for span in trace.spans]
    chunks, prefixes, splitter = [], {}, RecordSplitter()
    for record in records:
        chunk = [SplitBatch("traces", b"", b"", [record])]  # As release 0.1.0 stored it.
        if is_split:
            chunk, added = splitter.split_locally({("traces", b"", b""): [hash_record("traces", record, 1)]}, prefixes)
            prefixes |= compress_prefixes(added)
        chunks.append(encode_chunk(chunk))
    stored = StoredTrace(trace.id, 0, len(records), 0, chunks=chunks, get_prefix=prefixes.get)

    session, peak_bytes = read_with_peak_bytes(stored)

    assert session.model_calls[-1].extends is session.model_calls[-2]
    assert session.model_calls[-1].messages[-1].responses[0].result == "line 98 " * 1000
    assert peak_bytes < sum(map(len, records)) / 3


def test_short_prompts_of_a_long_trace_are_held_once(monkeypatch):
    pool_every_trace(monkeypatch)
    trace, records = Trace("s"), []
    messages = [{"role": "user", "parts": [{"type": "text", "content": "Review the library. " * 250}]}]
    for _ in range(400):  # Each record is too short to share a stored prefix.
        span = trace.add_span("chat", {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages)})
        records.append(span.SerializeToString())
    chunks = [encode_chunk([SplitBatch("traces", b"", b"", records[start::12])]) for start in range(12)]

    session, peak_bytes = read_with_peak_bytes(StoredTrace(trace.id, 0, len(records), 0, chunks=chunks))

    assert len(session.model_calls) == 400 and session.turns[0].input == "Review the library. " * 250
    assert peak_bytes < sum(map(len, records)) * 0.75
