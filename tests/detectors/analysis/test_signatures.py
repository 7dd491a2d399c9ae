import itertools

import pytest

from detectors.analysis.signatures import build_error_signature
from trajectory.model import Error

SAME_FAULTS = [
    ["order A-1042 not found", "order B-77 not found", "Order #9 not found."],
    ["no slot 3f2a9c1e-77aa-4bbe-9d01-aabbccddeeff", "no slot deadbeef", "no slot slot_x7Kq"],
    ["timed out after 30 s", "timed out after 1.5 seconds", "timed out after 3012ms"],
    ["Customer Alice Smith has no account", "Customer Björn has no account", "Customer O'Neil has no account"],
    ["no results for red shoes", "no results for a winter coat in size 12"],
    ["unknown city: paris", "unknown city: Oslo", 'unknown city "new york"'],
    ["cannot send to ann@example.com", "cannot send to bob.k@example.org"],
    ["[Errno 2] No such file or directory: '/tmp/a b.txt'", "[Errno 2] No such file or directory: 'notes'"],
    ["GET https://example.com/users/ann failed", "GET https://example.com/users/bob?x=1 failed"],
    ["closed on Monday 3 May at 10:00 AM", "closed on Friday 21 June at 4:30 pm"],
    ["refund of $12.50 exceeds the limit (EUR)", "refund of $1,000 exceeds the limit (USD)"],
    ["订单A1042不存在", "订单77不存在"],
    ['{"message": "card declined", "id": "ch_1"}', '{"id": "ch_2", "message": "card declined"}'],
    ['{"message": "card expired"}'],
    ["HTTP 503: try again", "HTTP 503: try again in 20 s"],
    ["HTTP 404: try again"],
    ["Traceback (most recent call last):\n  line 3\nKeyError: 'a'", "KeyError: 'b'"],
    ["file src/timeout.py not found", "file schema.sql not found", "file /etc/permissions not found"],
    ["no article found with title 'rate limit'", "no article found with title 'shoes'"],
    ['{"code": "rate_limit"}'],
    ['{"code": "forbidden"}'],
    ["INSUFFICIENT_FUNDS"],
    ["Slot Taken"],
    ["permission denied"],
    [""],
]


def test_signature_is_equal_within_a_fault_and_differs_between_faults():
    digests = [{build_error_signature("t", Error(message=text)).digest for text in texts} for texts in SAME_FAULTS]
    assert [texts for texts, found in zip(SAME_FAULTS, digests, strict=True) if len(found) > 1] == []
    assert len(set(itertools.chain(*digests))) == len(SAME_FAULTS)


@pytest.mark.parametrize(
    ("kind", "message", "expected"),
    [
        ("httpx.ReadTimeout", "for Ann", "ReadTimeout"),
        ("RateLimitError", "Error code: 429 - slow down", "RateLimitError, HTTP 429"),
        ("503", None, "HTTP 503"),
        (None, "ValueError: Ann", "ValueError"),
        (None, "the request timed out", "timeout"),
        ("Ann_Smith", "Ann Smith owes 404 dollars", ""),
        (None, "error 40412", ""),
    ],
)
def test_error_type_is_only_a_class_a_status_or_a_cause(kind, message, expected):
    assert build_error_signature("t", Error(kind, message)).error_type == expected
