import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidelong.web import render
from sidelong.web.filters import format_json
from sidelong.web.text_segments import split_at_claims, split_at_evidence
from testkit.spans import evaluate_session
from tests.support.site import build_booking_trace

ROWS = [{"slot": index, "error": None, "note": "free of charge"} for index in range(80)]


@given(st.lists(st.sampled_from(["a b", "b c", "x" * 150, " "])), st.lists(st.sampled_from(["a b", "b c", "z", None])))
def test_segments_add_up_to_the_text(words, claims):
    assert "".join(segment.text for segment in split_at_claims("".join(words), claims, 5)) == "".join(words)


def test_split_at_claims_handles_overlap_and_long_context():
    assert list(split_at_claims("a b c d", ["b c", "c d"], 9)) == [("a ", "plain"), ("b c", "claim"), (" d", "claim")]
    segments = split_at_claims(f"{'x' * 200}claim{'y' * 200}", ["claim"], 2)
    assert [(len(text), kind) for text, kind in segments] == [
        *[(198, "collapsed"), (2, "plain"), (5, "claim"), (2, "plain"), (198, "collapsed")]
    ]


@pytest.mark.parametrize(
    "result",
    [
        {"slots": ROWS, "error": "slot taken"},
        {"slots": ROWS, "error": {"code": 409, "message": "slot taken"}, "others": ROWS},
        {"slots": ROWS, "success": False, "reason": "slot taken", "others": ROWS},
        [{"type": "text", "text": json.dumps({"slots": ROWS, "ok": False, "reason": "slot taken", "others": ROWS})}],
        "Traceback (most recent call last):\n" + "  File a.py, line 1\n" * 200 + "Conflict: slot taken",
    ],
)
def test_evidence_shows_the_part_of_a_long_result_that_failed(result):
    evaluation = evaluate_session(build_booking_trace(result=result))
    [finding] = [finding for finding in evaluation.findings if finding.detector == "ignored_error"]
    [call] = evaluation.session.tool_calls
    segments = split_at_evidence(format_json(call.result), call, finding.evidence[-1].note)
    visible_text = "".join(text for text, kind in segments if kind == "plain")
    assert "slot taken" in visible_text and len(visible_text) < 1000


@pytest.mark.anyio
async def test_collapsed_text_of_a_page_is_limited(site, monkeypatch):
    monkeypatch.setattr(render, "MAX_COLLAPSED_LENGTH", 1000)
    await site.ingest_traces(build_booking_trace(reply="word " * 2000 + "end"))
    assert "… and 5,003 more characters in the JSON" in (await site.get_page("/sessions/c-1")).text
