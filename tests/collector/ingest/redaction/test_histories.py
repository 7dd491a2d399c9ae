"""Redaction scans a history's old messages once. The result must not depend on what it has seen."""

import json
import random
import time

import pytest

from collector.ingest.redaction import rewrite_cache
from collector.ingest.redaction.rewrite_cache import RewriteCache
from collector.ingest.redaction.scanner import SecretScanner
from testkit.spans import Trace, serialize_request
from tests.support.redaction import (
    create_intake,
    generate_token,
    get_stored_records,
    redact_attribute,
    replace_masks_with_kinds,
)
from trajectory.otlp.long_values import list_block_ends
from trajectory.otlp.schema import Batch, pack_request

SECRET = "ghp_" + generate_token(36)
IMAGE = "data:image/png;base64," + generate_token(400)


def build_message(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


@pytest.mark.parametrize("template", ["{}", '{{"model": "a", "messages": {}}}'])
@pytest.mark.parametrize("indent", [None, 1])
def test_result_equals_that_of_a_cold_cache(template, indent):
    rng, intake, histories = random.Random(1), create_intake(), [[]]
    for _ in range(16):
        inserted = rng.choice(["", "", SECRET, IMAGE, "password: ", 'é"}, {"'])
        text = f"{'a ' * rng.choice([0, 900, 2500])}{inserted} {'b ' * rng.randrange(900)}"
        earlier = rng.choice(histories[-3:])
        histories.append(history := [*earlier[: rng.choice([-1, None, None])], build_message(text)])
        value = template.format(json.dumps(history, indent=indent))
        stored = redact_attribute(value, intake=intake)
        assert stored == redact_attribute(value, intake=create_intake())
        assert SECRET not in stored and "base64" not in stored and json.loads(stored)


def test_secret_across_old_and_new_text_is_masked():
    intake = create_intake()
    header_length = json.dumps([build_message("@")]).index("@")
    for old_length in range(0, len(SECRET), 5):  # The characters of the secret that are in the shared blocks.
        padding = " " * (list_block_ends(10_000)[-2] - header_length - old_length)
        redact_attribute(json.dumps([build_message(f"{padding}{SECRET[:old_length]} token: ")]), intake=intake)
        stored = redact_attribute(json.dumps([build_message(padding + SECRET)]), intake=intake)
        assert json.loads(replace_masks_with_kinds(stored)) == [build_message(padding + "<github_token>")]


def test_invalid_continuation_of_a_history_is_masked():
    intake, history = create_intake(), json.dumps([build_message(SECRET), *[build_message("a " * 3000)] * 3])
    redact_attribute(history, intake=intake)
    stored = redact_attribute(f'{history[:-1]}, {{"content": "{SECRET}', intake=intake)
    assert replace_masks_with_kinds(stored).count("<github_token>") == 2


@pytest.mark.parametrize("first_text", [SECRET, "Hello."])
def test_scanned_bytes_follow_new_content(monkeypatch, first_text):
    intake, has_match, scanned_lengths = create_intake(), SecretScanner.has_match, []
    history = [build_message(first_text), *(build_message(f"{index} " * 1000) for index in range(100))]
    redact_attribute(json.dumps(history), intake=intake)
    monkeypatch.setattr(
        SecretScanner, "has_match", lambda self, data: scanned_lengths.append(len(data)) or has_match(self, data)
    )
    stored = redact_attribute(json.dumps([*history, build_message("Thanks.")]), intake=intake)
    assert SECRET not in stored and sum(scanned_lengths) < len(stored) / 10


def test_long_clean_history_is_stored_as_received_unless_its_key_is_sensitive():
    history = json.dumps([build_message(f"{index} " * 1000) for index in range(40)])
    record = b"\xa0\x06\x01" + Trace().add_span("chat", {"input": history}).SerializeToString()  # An unknown field.
    assert get_stored_records(pack_request([Batch("traces", b"", b"", [record])]))[0] == record
    assert replace_masks_with_kinds(redact_attribute(history, key="credentials")) == "<secret>"


@pytest.mark.parametrize("value", ["Be brief. " * 900, json.dumps([{"name": "read", "description": "a " * 4000}])])
def test_repeated_value_is_scanned_once_and_its_context_each_time(monkeypatch, value):
    intake, has_match, scanned_lengths = create_intake(), SecretScanner.has_match, []
    redact_attribute(value, intake=intake)
    monkeypatch.setattr(
        SecretScanner, "has_match", lambda self, data: scanned_lengths.append(len(data)) or has_match(self, data)
    )
    assert redact_attribute(value, intake=intake) == value and sum(scanned_lengths) < len(value) / 10
    assert replace_masks_with_kinds(redact_attribute(value, key="password", intake=intake)) == "<secret>"
    assert SECRET not in redact_attribute(f"{value} {SECRET}", intake=intake)
    request = serialize_request([Trace().add_span("chat", {"before": SECRET, "note": value, "after": SECRET})])
    assert SECRET.encode() not in get_stored_records(request, intake=intake)[0]


def test_number_that_a_later_list_continues_is_scanned_again():
    intake, header = create_intake(), json.dumps([build_message("@")])[:-1]
    start = header.replace("@", " " * (list_block_ends(10_000)[-2] - len(header) - 4)) + ", 411111"
    redact_attribute(start + "]", intake=intake)
    value = start + "1111111111]"
    assert value != redact_attribute(value, intake=intake) == redact_attribute(value, intake=create_intake())


def test_rewritten_text_leaves_memory(monkeypatch):
    monkeypatch.setattr(rewrite_cache, "TEXT_LIFETIME_SECONDS", 0.01)
    calls = []
    cache = RewriteCache(lambda text: calls.append(text) or text.upper())
    deadline = time.monotonic() + 10
    while len(calls) < 2:
        assert cache(b"text") == b"TEXT" and time.monotonic() < deadline
