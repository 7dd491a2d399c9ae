import pytest

from testkit.spans import Trace, build_log_record, evaluate_session, summarize_findings, to_key_values
from tests.support.site import build_booking_trace

EVENT = "gen_ai.evaluation.result"
HOUR_NS = 3600 * 10**9


def build_attributes(value=None, label=None, **others):
    return {"gen_ai.evaluation.score.value": value, "gen_ai.evaluation.score.label": label} | others


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (build_attributes(0.0), [(0, "negative")]),
        (build_attributes(0), [(0, "negative")]),
        (build_attributes("0.49"), [(0.49, "negative")]),
        (build_attributes(0.5), [(0.5, "positive")]),
        (build_attributes(False), [(0, "negative")]),
        (build_attributes(4), [(4, None)]),
        (build_attributes(label="Thumbs-Down"), [(None, "negative")]),
        (build_attributes(0.1, "pass"), [(0.1, "positive")]),
        (build_attributes([1], "so-so"), [(None, None)]),
        (build_attributes(float("nan")), []),
        (build_attributes(0.0, **{"error.type": "timeout"}), []),
        (build_attributes(0.0, **{"sidelong.finding.id": "f"}), []),
        (build_attributes(0.0, **{"sidelong.score.metric": "m"}), []),
    ],
)
def test_log_record_and_span_event_give_the_same_rating(attributes, expected):
    trace = build_booking_trace()
    from_log = evaluate_session(trace, logs=[build_log_record(trace.answered, EVENT, attributes)])
    trace.answered.events.add(name=EVENT, attributes=to_key_values(attributes))
    for evaluation in (from_log, evaluate_session(trace)):
        assert [(rating.value, rating.outcome) for rating in evaluation.session.feedback] == expected
        assert [finding.detector for finding in evaluation.findings] == [
            "negative_feedback" for _, outcome in expected if outcome == "negative"
        ]


@pytest.mark.parametrize("is_own_trace", [False, True])
def test_span_that_reports_a_rating_does_not_extend_the_session(is_own_trace):
    trace = build_booking_trace()
    expected = evaluate_session(trace)
    reporter = Trace("c-1", agent=None, attributes={"gen_ai.operation.name": None})
    reporter.root.name = "POST /rating"
    reporter.add_span("rating").events.add(name=EVENT, attributes=to_key_values(build_attributes(0.0)))
    for span in reporter.spans:
        span.start_time_unix_nano += HOUR_NS
        span.end_time_unix_nano += HOUR_NS
        if not is_own_trace:
            span.trace_id, span.parent_span_id = trace.id, span.parent_span_id or trace.root.span_id
    evaluation = evaluate_session(trace, reporter)
    session = evaluation.session
    assert (session.start, session.end, len(session.turns)) == (expected.session.start, expected.session.end, 1)
    assert (evaluation.unchecked, session.incomplete) == (expected.unchecked, [])
    [finding] = evaluation.findings
    assert finding.evidence[0].span_id == trace.answered.span_id.hex()


def test_later_rating_replaces_one_of_the_same_name_and_target():
    trace = build_booking_trace()

    def summarize_ratings(*ratings):
        logs = [
            build_log_record(span, EVENT, build_attributes(value, **{"gen_ai.evaluation.name": name}))
            for span, name, value in ratings
        ]
        return summarize_findings(evaluate_session(trace, logs=logs[::-1]), "negative_feedback")

    assert summarize_ratings((trace.root, "a", 0.0), (trace.root, "a", 1.0)) == []
    assert summarize_ratings((trace.root, "a", 1.0), (trace.root, "a", 0.0)) == [("warn", 1)]
    assert summarize_ratings((trace.root, "a", 0.0), (trace.root, "b", 1.0), (trace.booked, "a", 1.0)) == [("warn", 1)]
