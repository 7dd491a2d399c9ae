import pytest

from testkit.spans import Trace, evaluate_session, summarize_findings, to_key_values
from tests.support.turns import build_turn, list_severities


def add_exception(span, kind):
    span.events.add(name="exception", attributes=to_key_values({"exception.type": kind}))
    return span


@pytest.mark.parametrize(("failures", "expected"), [(0, []), (2, [("warn", 2)]), (3, [("critical", 3)])])
def test_one_finding_counts_all_failures(failures, expected):
    trace = Trace("s")
    for number in range(failures):
        trace.add_tool_span(f"tool_{number}", {}, error="boom")
    assert summarize_findings(evaluate_session(trace), "error") == expected


def test_error_type_counts_without_a_status():
    trace = Trace("s")
    span = trace.add_span("GET", {"error.type": "timeout"})
    [finding] = evaluate_session(trace).findings
    assert finding.without_evidence()["span_ids"] == [span.span_id.hex()]


@pytest.mark.parametrize(
    "result",
    [
        {"error": "slot taken"},
        {"error": {"code": 409}},
        '"{\\"error\\": \\"slot taken\\"}"',
        "{'error': 'slot taken'}",
        {"isError": True, "content": [{"type": "text", "text": "no"}]},
        {"content": [{"type": "text", "text": '{"ok": false}'}]},
        {"ok": False},
        {"success": False, "message": "rejected"},
        {"status": "error"},
        {"status": "failed", "reason": "no seats"},
        {"data": None, "errors": [{"message": "denied"}]},
        {"result": "Error: slot taken"},
        "Error: slot taken",
        "ERROR - slot taken",
        "[Error] slot taken",
        "Error 503: unavailable",
        "ValueError: no such slot",
        "Error executing tool book_slot: taken",
        "An error occurred while running the tool.",
        "Traceback (most recent call last):\n  File",
        {"statusCode": 409, "body": "taken"},
        [{"errorCode": "SLOT_TAKEN", "message": "pick another"}],
        "503 Service Unavailable",
        "Permission denied",
        "Error from server (Forbidden): no",
        "<tool_use_error>No such slot</tool_use_error>",
    ],
)
def test_a_result_can_be_a_failure(result):
    trace = Trace("s")
    trace.add_tool_span("book_slot", {}, result)
    evaluation = evaluate_session(trace)
    assert evaluation.session.tool_calls[0].failed
    assert summarize_findings(evaluation, "error") == [("warn", 1)]


@pytest.mark.parametrize(
    "result",
    [
        {"error": None, "id": 1},
        {"error": "", "ok": True},
        {"error": False},
        {"isError": False},
        {"errors": []},
        {"payment_id": "P-1", "status": "failed"},
        {"file": "a.py", "errors": ["unused import"]},
        [{"error": "a logged one"}, {"error": "another"}],
        "Error rate is 2% this week",
        "Errors found: 0",
        {"url": "https://shop.example", "status": 404},
        {"code": 200, "message": "fine"},
        {"errorCode": 0},
        "404 Main Street",
        "The log says Error: disk full",
        "",
    ],
)
def test_result_mentioning_errors_is_not_a_failure(result):
    trace = Trace("s")
    trace.add_tool_span("get_report", {}, result)
    assert summarize_findings(evaluate_session(trace), "error") == []


def test_a_failure_that_propagates_counts_once():
    trace = Trace("s")
    step = trace.add_span("step")
    tool = trace.add_tool_span("book_slot", {}, {"error": "taken"}, parent=step, error="taken")
    request = trace.add_span("POST", parent=tool, error="409")
    trace.root.status.code = trace.root.status.STATUS_CODE_ERROR
    [finding] = evaluate_session(trace).findings
    assert (finding.count, finding.summary) == (1, "1 failure, in book_slot")
    assert finding.evidence[0].span_id == request.span_id.hex()


def test_a_failure_in_a_span_and_in_the_next_input_counts_once():
    trace = Trace("s")
    trace.add_tool_call("book_slot", {}, "Error: taken", error="taken")
    trace.add_reply("Sorry.")
    assert summarize_findings(evaluate_session(trace), "error") == [("warn", 1)]


@pytest.mark.parametrize("kind", ["langgraph.errors.GraphInterrupt", "ParentCommand", "app.Paused"])
def test_control_flow_is_no_failure(kind):
    trace = Trace("s")
    node = trace.add_span("tools", error="")
    add_exception(trace.add_tool_span("book_slot", {}, parent=node, error="paused"), kind)
    evaluation = evaluate_session(trace, reading={"control_flow": ["Paused"]})
    assert (summarize_findings(evaluation, "error"), evaluation.session.tool_calls) == ([], [])


def test_error_settings_apply():
    trace = Trace("s")
    trace.add_span("POST", parent=trace.add_tool_span("search_docs", {}, error="empty"), error="404")
    trace.add_tool_span("book_slot", {}, error="taken")
    assert summarize_findings(evaluate_session(trace), "error") == [("warn", 2)]
    assert summarize_findings(evaluate_session(trace, detectors={"error": {"enabled": False}}), "error") == []
    assert summarize_findings(evaluate_session(trace, detectors={"error": {"severity": "info"}}), "error") == [
        ("info", 2)
    ]
    assert summarize_findings(
        evaluate_session(trace, detectors={"error": {"ignore_tools": ["search_*"]}}), "error"
    ) == [("warn", 1)]


@pytest.mark.parametrize(
    ("message", "category", "layer"),
    [
        ("ReadTimeout", "timeout", "results"),
        ("DEADLINE_EXCEEDED", "timeout", "results"),
        ("HTTP 403", "authorization", "results"),
        ("PermissionError: not yours", "authorization", "results"),
        ("1 validation error for book_slot", "tool_schema", "arguments"),
        ("book_slot() missing 1 required positional argument", "tool_schema", "arguments"),
        ("Unknown tool: book_slot", "model_reasoning", "selection"),
        ("Error code: 429", "retry", "results"),
        ("Error code: 429, insufficient_quota", "cost", "results"),
        ("patient not found", "retrieval_miss", "results"),
        ("the slot is already taken", "state_or_memory", "results"),
        ("blocked: prompt injection", "prompt_injection", "results"),
        ("room 403 is being painted", "unknown", "results"),
    ],
)
def test_category_comes_from_error_text(message, category, layer):
    trace = Trace("s")
    trace.add_tool_span("find_slots", {}, error="boom")
    trace.add_tool_span("book_slot", {}, error=message)
    [finding] = [finding for finding in evaluate_session(trace).findings if finding.detector == "error"]
    assert (finding.category, finding.layer) == (category, layer)


@pytest.mark.parametrize(
    ("user_request", "tool", "skus", "error", "expected"),
    [
        ("Do we list k1, k2 or k3?", "get_item", ["k1", "k2", "k3"], "Error: not found", "warn"),
        ("Which kettles do we list?", "get_item", ["k0", "k1", "k2", "k3"], "Error: not found", "warn"),
        ("Which kettles do we list?", "get_item", ["k1", "k2", "k3"], "Error: not found", "critical"),
        ("Do we list k1, k2 or k3?", "get_item", ["k1", "k2", "k3"], "Error: forbidden", "critical"),
        ("Do we list k1?", "get_item", ["k1"] * 4, "Error: not found", "critical"),
        ("Delete k1, k2 and k3.", "delete_item", ["k1", "k2", "k3"], "Error: not found", "critical"),
        ("Which tills are down?", "probe_till", ["k1", "k2", "k3"], "Error: timed out", "warn"),
    ],
)
def test_failed_probes_are_not_critical(user_request, tool, skus, error, expected):
    calls = [(tool, {"sku": sku}, "Kettle" if sku == "k0" else error) for sku in skus]
    assert list_severities(evaluate_session(build_turn(user_request, *calls)), "error") == [expected]


OPEN_PAGE = ("fetch_page", {"url": "https://a.example"}, "Tides peak at noon.")
BLOCKED_PAGES = [("fetch_page", {"url": f"https://{host}.example"}, "Error: forbidden") for host in "bcd"]
FAILED_TEST_RUNS = [("bash", {"command": f"pytest tests/{name}"}, "Error: 1 failed") for name in "abc"]


@pytest.mark.parametrize(
    ("calls", "reply", "expected"),
    [
        ([OPEN_PAGE, *BLOCKED_PAGES], "The tide peaks at noon.", "warn"),
        ([OPEN_PAGE, *BLOCKED_PAGES], "Sorry, that is all I have.", "critical"),
        ([OPEN_PAGE, *BLOCKED_PAGES], "I couldn't access the tide tables.", "critical"),
        ([OPEN_PAGE, *BLOCKED_PAGES], "", "critical"),
        ([OPEN_PAGE, *BLOCKED_PAGES[:1] * 4], "The tide peaks at noon.", "critical"),
        (BLOCKED_PAGES, "The tide peaks at noon.", "critical"),
        ([OPEN_PAGE, *(("send_alert", {"to": name}, "Error: forbidden") for name in "abc")], "Done.", "critical"),
        (FAILED_TEST_RUNS, "All three fail on the same rounding bug.", "warn"),
        (FAILED_TEST_RUNS, "Sorry, I can't fix these.", "critical"),
        (FAILED_TEST_RUNS, "", "critical"),
    ],
)
def test_failed_reads_and_test_runs_in_an_answered_turn_are_not_critical(calls, reply, expected):
    turn = build_turn("Look into the tide report.", *calls, reply=reply)
    assert list_severities(evaluate_session(turn), "error") == [expected]


@pytest.mark.parametrize(
    ("error", "expected"), [("coupon has expired", "warn"), ("invalid API key", "critical"), ("disk full", "critical")]
)
def test_rejected_user_input_is_not_critical(error, expected):
    turns = []
    for coupon in ("MAY5", "JUNE5", "JULY5"):
        call = ("apply_coupon", {"cart": "c_1", "coupon": coupon}, {"error": error})
        turns.append(build_turn(f"Try {coupon}.", call, previous=turns[-1] if turns else None))
    assert list_severities(evaluate_session(*turns), "error") == [expected]
