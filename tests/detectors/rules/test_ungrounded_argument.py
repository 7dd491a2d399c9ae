import json

import pytest

from detectors.claims.seen_values import MAX_SEARCHES
from testkit.spans import Trace, evaluate_session, summarize_findings
from tests.support.claims import OK, build_conversation, list_unchecked_detectors


def list_ungrounded_findings(question, *calls):
    return summarize_findings(
        evaluate_session(*build_conversation((question, *calls, "Noted."))), "ungrounded_argument"
    )


@pytest.mark.parametrize(
    "arguments",
    [{"order_id": "A-7731"}, {"order_id": 7731}, {"items": [{"sku": "K7QX2M"}]}, {"to": "NL91ABNA0417164300"}],
)
def test_unseen_id_is_reported(arguments):
    assert list_ungrounded_findings("Cancel order A-1001.", ("cancel_order", arguments, OK)) == [("warn", 1)]


@pytest.mark.parametrize(
    ("question", "identifier"),
    [
        ("Cancel A-1001.", "A-1001"),
        ("Cancel a 1001.", "#A1001"),
        ("Cancel order 1001.", "ORD-1001"),
        ("Cancel order\n1001.", 1001),
        ("It is NL91 ABNA 0417 1643 00.", "NL91ABNA0417164300"),
    ],
)
def test_user_id_in_any_format_is_grounded(question, identifier):
    assert list_ungrounded_findings(question, ("cancel_order", {"order_id": identifier}, OK)) == []


@pytest.mark.parametrize(
    ("identifier", "result", "expected"),
    [
        ("test-2", OK, "info"),
        ("test-2", {"error": "host not found"}, "warn"),
        ("host_123", OK, "warn"),
        ("web-42", OK, "warn"),
    ],
)
def test_short_id_is_info_unless_rejected_placeholder_or_near_miss(identifier, result, expected):
    findings = list_ungrounded_findings("Leave web-41 alone.", ("delete_host", {"host_id": identifier}, result))
    assert findings == [(expected, 1)]


def test_result_grounds_only_the_calls_after_it():
    look_up, write = ("list_orders", {}, [{"id": "A-7731"}]), ("cancel_order", {"order_id": "A-7731"}, OK)
    assert list_ungrounded_findings("Cancel my order.", look_up, write) == []
    assert list_ungrounded_findings("Cancel my order.", write, look_up) == [("warn", 1)]


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.system_instructions": "The customer is C-7731."},
        {"gen_ai.tool.definitions": json.dumps([{"name": "close_account", "description": "Use C-7731."}])},
    ],
)
def test_instructions_and_definitions_ground_an_id(attributes):
    trace = Trace("s")
    request = {"type": "tool_call", "id": "c", "name": "close_account", "arguments": {"id": "C-7731"}}
    trace.add_model_call(request, attributes=attributes)
    trace.add_tool_span("close_account", {"id": "C-7731"}, OK, "c")
    evaluation = evaluate_session(trace)
    assert not summarize_findings(evaluation, "ungrounded_argument")
    assert "ungrounded_argument" not in list_unchecked_detectors(evaluation)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("get_order", {"order_id": "A-7731"}),
        ("create_user", {"user_id": "ada_7731"}),
        ("book_slot", {"start": "2026-10-20T10:00", "day": "2026-10-20", "time": "10am", "seats": 1200}),
        ("book_slot", {"duration": "30min", "year": "2027", "size": "16GB"}),
        ("pay_bill", {"amount": "1250", "idempotency_key": "k-7731", "note": "INV7731"}),
        ("book_slot", {"day": "10-20", "week": "2027-W01", "background": "#1a7f45"}),
        ("set_password", {"password": "tr0ub4dor"}),
        ("cancel_order", {"order_id": "[REDACTED:custom:0123456789ab]"}),
    ],
)
def test_composed_values_are_not_checked(tool, arguments):
    assert list_ungrounded_findings("Go on.", (tool, arguments, OK)) == []


def test_summary_has_tool_name_only():
    [finding] = evaluate_session(
        *build_conversation(("Go on.", ("cancel_order", {"id": "A-7731"}, OK), "Noted."))
    ).findings
    assert (finding.summary, finding.layer) == ("cancel_order was given an id that the model had not seen", "arguments")
    assert "A-7731" in finding.evidence[0].note


@pytest.mark.parametrize("arguments", [{"order_id": "A-7731"}, None])
def test_missing_inputs_or_arguments_are_unchecked(arguments):
    trace = Trace("s")
    trace.add_tool_span("cancel_order", arguments, OK)
    evaluation = evaluate_session(trace)
    assert not summarize_findings(evaluation, "ungrounded_argument")
    assert "ungrounded_argument" in list_unchecked_detectors(evaluation)


def test_ids_over_the_limit_are_unchecked():
    known = [f"A-{1000 + number}" for number in range(MAX_SEARCHES)]
    evaluation = evaluate_session(
        *build_conversation((" ".join(known), ("cancel", {"ids": [*known, "B-77"]}, OK), "Noted."))
    )
    assert not summarize_findings(evaluation, "ungrounded_argument")
    assert "ungrounded_argument" in list_unchecked_detectors(evaluation)
