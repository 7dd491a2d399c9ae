"""Missing telemetry weakens only the findings whose evidence it touches."""

from functools import partial, partialmethod

import pytest

from detectors.engine import Engine
from testkit.spans import Trace, evaluate_session, summarize_findings
from tests.support import turns

REFUSED, OK = {"error": "refused"}, {"ok": True}
CRITICAL, WARN = [("critical", 1)], [("warn", 1)]
SMALL_VALUES = {"redaction": {"max_value_size": 4096}}
LONG_TEXT = "lorem ipsum " * 1000

build_turn = partial(turns.build_turn, reply="I've booked it.")


def get_unchecked(evaluation):
    return {unchecked.detector for unchecked in evaluation.unchecked}


@pytest.fixture
def expired_turns(monkeypatch):
    monkeypatch.setattr(Engine, "evaluate", partialmethod(Engine.evaluate, has_expired_turns=True))


FALSE_SUCCESSES = pytest.mark.parametrize(
    ("detector", "call"), [("ignored_error", ("book_slot", {}, REFUSED)), ("unbacked_claim", ("get_slots", {}, [1]))]
)


@FALSE_SUCCESSES
@pytest.mark.parametrize("field", ["dropped_attributes_count", "dropped_events_count", "dropped_links_count"])
def test_gap_outside_evidence_keeps_severity(detector, call, field):
    first = build_turn("Hello.", ("get_hours", {}, "9 to 5"), reply="How can I help?")
    second = build_turn("Book a slot on Monday.", call, previous=first)
    for span in (*first.spans, second.root, second.children[0], second.add_span("GET /health")):
        setattr(span, field, 1)
    assert summarize_findings(evaluate_session(first, second), detector) == CRITICAL


@FALSE_SUCCESSES
def test_truncated_prompt_keeps_severity(detector, call):
    first = build_turn(LONG_TEXT, reply="How can I help?")
    evaluation = evaluate_session(first, build_turn("Book a slot on Monday.", call, previous=first), **SMALL_VALUES)
    assert "was cut" in evaluation.session.incomplete[0]
    assert {step.gaps for step in evaluation.session.model_calls} == {frozenset({"input"})}
    assert summarize_findings(evaluation, detector) == CRITICAL


@FALSE_SUCCESSES
def test_dropped_attribute_on_every_span_keeps_severity_of_recorded_evidence(detector, call):
    trace = build_turn("Book a slot on Monday.", call)
    for span in trace.spans:
        span.dropped_attributes_count = 1
    assert summarize_findings(evaluate_session(trace), detector) == CRITICAL


def test_truncated_reply_is_unchecked():
    trace = build_turn("Book it.", ("book_slot", {}, REFUSED), reply=f"I've booked it. {LONG_TEXT}")
    evaluation = evaluate_session(trace, **SMALL_VALUES)
    assert (summarize_findings(evaluation, "ignored_error"), "ignored_error" in get_unchecked(evaluation)) == ([], True)


def test_a_reply_with_its_finish_reason_is_sufficient():
    trace = Trace("s")
    trace.add_user_message("Book it.")
    trace.add_reply(
        "I've booked it.", attributes={"gen_ai.response.finish_reasons": ["stop"]}
    ).dropped_attributes_count = 9
    assert summarize_findings(evaluate_session(trace), "unbacked_claim") == CRITICAL


def test_a_call_may_be_in_a_dropped_part_of_the_only_record():
    trace = build_turn("Book it.")
    trace.children[0].dropped_attributes_count = 1
    evaluation = evaluate_session(trace)
    assert (evaluation.findings, "unbacked_claim" in get_unchecked(evaluation)) == ([], True)


def test_split_turn_keeps_severity_of_earlier_turn():
    first = build_turn("Book it.", ("book_slot", {}, REFUSED))
    second = build_turn("Thanks.", ("get_hours", {}, "9 to 5"), ("get_map", {}, "here"), reply="Bye.", previous=first)
    evaluation = evaluate_session(first, [second.root, *second.children], reading={"max_spans": 5})
    assert [turn.gaps for turn in evaluation.session.turns] == [set(), {"later_spans", "steps"}, {"parent", "steps"}]
    assert summarize_findings(evaluation, "ignored_error") == CRITICAL


@pytest.mark.usefixtures("expired_turns")
def test_expired_turns_suppress_only_recap_findings():
    recap = evaluate_session(build_turn("Did you book it?", reply="Yes, I've booked it."))
    assert (recap.findings, "unbacked_claim" in get_unchecked(recap)) == ([], True)
    assert summarize_findings(evaluate_session(build_turn("Book a slot on Monday.")), "unbacked_claim") == CRITICAL
    assert (
        summarize_findings(evaluate_session(build_turn("Book it.", ("book_slot", {}, REFUSED))), "ignored_error")
        == CRITICAL
    )


@pytest.mark.usefixtures("expired_turns")
@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"required_tools": ["log_in"]}, []),
        ({"requires": {"book_slot": ["log_in"]}}, []),
        ({"forbidden_tools": ["book_slot"]}, CRITICAL),
        ({"read_back": [{"write": "book_slot", "read": "get_booking"}]}, CRITICAL),
    ],
)
def test_expired_turns_may_hold_a_prerequisite_and_no_follow_up(rules, expected):
    evaluation = evaluate_session(build_turn("Book it.", ("book_slot", {}, OK)), contracts=[{"name": "c", **rules}])
    assert (summarize_findings(evaluation, "contract"), "contract" in get_unchecked(evaluation)) == (
        expected,
        not expected,
    )


def test_unrelated_gap_keeps_unfinished_and_ungrounded_findings():
    trace = Trace("s")
    trace.add_user_message("Cancel my order.")
    trace.add_tool_call("cancel_order", {"order_id": "A-1234"}, OK)
    trace.root.dropped_attributes_count = 1
    assert {finding.detector for finding in evaluate_session(trace).findings} == {"unfinished", "ungrounded_argument"}
