"""`error` is critical only from three failures that were never recovered."""

import pytest

from testkit.spans import Trace, evaluate_session, summarize_findings

FAILED = "Error: relation does not exist"


def build_trace(*calls):
    trace = Trace("s")
    trace.add_user_message("Look into it.")
    for call in calls:
        trace.add_tool_call(*call)
    trace.add_reply("Here is what I know.")
    return trace


def repeat_call(name, result, count=3):
    return [(name, {"text": f"attempt {index}"}, result) for index in range(count)]


def get_alerting_detectors(trace, severities=("warn", "critical")):
    return {finding.detector for finding in evaluate_session(trace).findings if finding.severity in severities}


@pytest.mark.parametrize(
    ("failing_tool", "later_tool", "severity"),
    [
        ("run_sql", "run_sql", "info"),
        ("book_slot", "book_slot", "info"),
        ("find_user_by_email", "get_user", "info"),
        ("web_search", "search_wikipedia", "info"),
        ("book_slot", "get_slots", "critical"),
        ("refund_order", "send_email", "critical"),
        ("get_invoice", "get_weather", "warn"),  # Unrecovered, but reads in an answered turn.
    ],
)
def test_a_later_call_for_the_same_job_recovers(failing_tool, later_tool, severity):
    trace = build_trace(*repeat_call(failing_tool, FAILED), (later_tool, {}, {"count": 31}))
    assert summarize_findings(evaluate_session(trace), "error") == [(severity, 3)]


@pytest.mark.parametrize(("failures_after", "severity"), [(0, "info"), (2, "warn"), (3, "critical")])
def test_only_failures_after_the_last_success_are_unrecovered(failures_after, severity):
    calls = [*repeat_call("run_sql", FAILED), ("run_sql", {}, [1]), *repeat_call("run_sql", FAILED, failures_after)]
    assert summarize_findings(evaluate_session(build_trace(*calls)), "error") == [(severity, 3 + failures_after)]


def test_a_parallel_call_is_no_retry():
    trace = Trace("s")
    requests = [{"type": "tool_call", "id": f"c{n}", "name": "refund_order", "arguments": {"n": n}} for n in range(4)]
    trace.add_model_call(*requests)
    for n in range(4):
        trace.add_tool_span("refund_order", {"n": n}, FAILED if n < 3 else "ok", f"c{n}")
    assert summarize_findings(evaluate_session(trace), "error") == [("critical", 3)]


@pytest.mark.parametrize(("last_command", "expected"), [("pytest", set()), ("ls", {"error"})])
def test_passing_test_run_recovers_failed_runs(last_command, expected):
    red = ("shell", {"command": "pytest"}, "Error: 1 test failed")
    calls = [call for edit in repeat_call("edit_file", "ok", 6) for call in (edit, red)]
    assert get_alerting_detectors(build_trace(*calls, ("shell", {"command": last_command}, "ok"))) == expected


@pytest.mark.parametrize(
    ("tool", "result", "expected"),
    [
        ("search_docs", "Error: no results found", []),
        ("search_docs", {"error": "No matching documents"}, []),
        ("search_docs", "Error: nothing found for 'database host'", []),
        ("get_flights", {"success": False, "message": "No flights found"}, []),
        ("find_user", "Error: user not found", []),
        ("search_docs", "Error: index not found", [("critical", 3)]),
        ("search_docs", "404 Not Found", [("critical", 3)]),
        ("search_docs", "Error: no API key found", [("critical", 3)]),
        ("cancel_order", "Error: no order found", [("critical", 3)]),
    ],
)
def test_an_empty_search_is_no_failure(tool, result, expected):
    assert summarize_findings(evaluate_session(build_trace(*repeat_call(tool, result))), "error") == expected


@pytest.mark.parametrize("has_request_span", [False, True])
def test_retried_model_call_is_not_critical(has_request_span):
    trace = Trace("s")
    trace.add_user_message("Hello.")
    for _ in range(5):
        call = trace.add_model_call(error="429")
        if has_request_span:
            trace.add_span("POST", parent=call, error="429")
    assert get_alerting_detectors(trace, ["critical"]) == {"error", "retry_loop"}
    trace.add_reply("Hello.")
    assert get_alerting_detectors(trace, ["critical"]) == set()


@pytest.mark.parametrize(("last_result", "expected"), [("ok", set()), (FAILED, {"error", "retry_loop"})])
def test_identical_retries_are_critical_only_without_success(last_result, expected):
    trace = build_trace(*[("get_report", {}, FAILED)] * 5, ("get_report", {}, last_result))
    assert get_alerting_detectors(trace, ["critical"]) == expected


def test_a_request_that_a_library_retried_is_recovered():
    trace = Trace("s")
    for _ in range(3):
        trace.add_span("POST", error="503")
    assert summarize_findings(evaluate_session(trace), "error") == [("critical", 3)]
    trace.add_span("POST")
    assert summarize_findings(evaluate_session(trace), "error") == [("info", 3)]


@pytest.mark.parametrize(("error", "severity"), [(None, "info"), ("503", "warn")])
def test_the_requests_of_one_tool_call_share_its_outcome(error, severity):
    trace = Trace("s")
    call = trace.add_tool_span("get_report", {}, error=error)
    for _ in range(3):
        trace.add_span("GET", parent=call, error="503")
    assert summarize_findings(evaluate_session(trace), "error") == [(severity, 3)]


@pytest.mark.parametrize(
    ("tool", "key", "error", "later_ids", "severity"),
    [
        ("refund_order", "order_id", "Error: gateway declined", [9], "critical"),
        ("refund_order", "orderId", "Error: 503 service unavailable", [9], "critical"),
        ("issue_refund", "order_number", "Error: gateway declined", [9], "critical"),
        ("refund_order", "order_id", "Error: gateway declined", [0, 9], "warn"),
        ("refund_order", "order_id", "Error: gateway declined", [0, 1, 2, 9], "info"),
        ("refund_order", "order_id", "Error: order not found", [9], "info"),
        ("book_slot", "slot_id", "Error: slot taken", [9], "info"),
        ("get_order", "order_id", "Error: gateway declined", [9], "info"),
    ],
)
def test_write_to_another_record_is_no_recovery(tool, key, error, later_ids, severity):
    failures = [(tool, {key: record_id}, error) for record_id in range(3)]
    trace = build_trace(*failures, *[(tool, {key: record_id}, "ok") for record_id in later_ids])
    assert summarize_findings(evaluate_session(trace), "error") == [(severity, 3)]


def test_write_to_same_record_with_another_secondary_id_recovers():
    calls = [("pay_order", {"order_id": 1, "card_id": n}, "Error: declined" if n < 3 else "ok") for n in range(4)]
    assert summarize_findings(evaluate_session(build_trace(*calls)), "error") == [("info", 3)]
