import json
import random

import pytest

from storage.chunk_format import MissingPrefixError, join_record
from storage.record_splitting import RecordSplitter, hash_record
from testkit.spans import Trace, build_log_record, to_key_values


def build_string(messages):
    return Trace().add_span("chat", {"gen_ai.input.messages": json.dumps(messages)})


def build_structure(messages):
    return Trace().add_span("chat", {"request": {"model": "a", "messages": messages}})


def build_flattened(messages):
    fields = {f"llm.input_messages.{n}.{key}": text for n, item in enumerate(messages) for key, text in item.items()}
    return Trace().add_span("chat", {"count": len(messages), **fields, "llm.output_messages.0.role": "assistant"})


def build_event(messages):
    span = Trace().add_span("chat")
    span.events.add(
        name="details", time_unix_nano=len(messages), attributes=to_key_values({"input": json.dumps(messages)})
    )
    return span


def build_log_body(messages):
    return build_log_record(Trace().root, "gen_ai.user.message", body={"content": json.dumps(messages)})


def split_record(splitter, record, prefixes, signal="traces"):
    [batch], new_prefixes = splitter.split_locally({(signal, b"", b""): [hash_record(signal, record, 1)]}, prefixes)
    prefixes |= new_prefixes
    return batch.records[0]


def measure_stored_fraction(histories, build, has_cache=True):
    splitter, prefixes, received_bytes, stored_bytes = RecordSplitter(), {}, 0, 0
    for messages in histories:
        record, signal = build(messages).SerializeToString(), "logs" if build is build_log_body else "traces"
        split = split_record(splitter if has_cache else RecordSplitter(), record, prefixes, signal)
        assert join_record(split, prefixes) == record
        received_bytes += len(record)
        stored_bytes += len(record) if split is record else sum(map(len, split.literals + split.digests))
    return (stored_bytes + sum(len(content) for _, content in prefixes.values())) / received_bytes


def generate_messages(count):
    rng = random.Random(1)
    return [{"role": "user", "content": rng.randbytes(rng.choice([5, 300, 2000])).hex()} for _ in range(count)]


@pytest.mark.parametrize("build", [build_string, build_structure, build_flattened, build_event, build_log_body])
def test_growing_history_adds_only_its_new_blocks(build):
    messages = generate_messages(100)
    assert measure_stored_fraction((messages[:end] for end in range(2, 100, 2)), build) < 0.15


@pytest.mark.parametrize("build", [build_string, build_structure])
def test_sliding_window_adds_only_its_first_and_last_blocks(build):
    messages = generate_messages(300)
    assert measure_stored_fraction((messages[start : start + 200] for start in range(0, 100, 2)), build) < 0.15


def test_large_history_is_shared_even_if_the_cache_is_always_cold():
    messages = generate_messages(200)
    assert measure_stored_fraction((messages[:end] for end in range(2, 200, 2)), build_string, has_cache=False) < 0.15


def test_content_that_is_seen_once_stays_in_its_record():
    record, prefixes = build_string(generate_messages(10)).SerializeToString(), {}
    assert (split_record(RecordSplitter(), record, prefixes), prefixes) == (record, {})


@pytest.mark.parametrize(
    "suffix", [b"", b"\xa3\x06\x0a\x01a\xa4\x06", b"\x4a\x00", b"\xa5\x06abcd", b"\x4a\x03\x0a\x01."]
)
def test_unknown_and_empty_fields_are_kept(suffix):
    record, prefixes = build_string([{"content": "a" * 40_000}]).SerializeToString() + suffix, {}
    assert join_record(split_record(RecordSplitter(), record, prefixes), prefixes) == record
    assert prefixes


def test_missing_prefix_raises():
    with pytest.raises(MissingPrefixError):
        join_record(split_record(RecordSplitter(), build_string(["a" * 40_000]).SerializeToString(), {}), {})
