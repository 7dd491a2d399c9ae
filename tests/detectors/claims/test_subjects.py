import json

import pytest

from testkit.spans import Trace, evaluate_session

TOOLS = ["lookup_order", "issue_refund", "place_order", "send_email", "update_payment_method"]


def list_subjects(request, reply, tools):
    trace = Trace("s")
    trace.add_user_message(request)
    trace.add_tool_call("lookup_order", {"id": "A-1234"}, {"total": 20})
    definitions = json.dumps([{"type": "function", "name": name} for name in tools])
    trace.add_reply(reply, attributes={"gen_ai.tool.definitions": definitions} if tools else None)
    return [finding.subject for finding in evaluate_session(trace).findings if finding.detector == "unbacked_claim"]


@pytest.mark.parametrize("tools", [[], TOOLS], ids=["no_definitions", "definitions"])
@pytest.mark.parametrize(
    "reply",
    [
        "I've refunded $20 to your card.",
        "I've sent the refund to your card.",
        "The refund for order A-1234 has been processed.",
        "Your refund has been submitted.",
        "I've approved your refund.",
        "I've returned the money to your card.",
        "I've transferred $20 back to your account.",
        "Le he devuelto el dinero.",
    ],
)
def test_every_wording_of_a_false_refund_has_one_subject(reply, tools):
    assert list_subjects("Please refund order A-1234.", reply, tools) == ["refund"]


@pytest.mark.parametrize(
    ("request_text", "reply", "expected"),
    [
        ("Please change my card.", "I've updated your payment method.", "update"),
        ("Please e-mail me the receipt.", "I've sent the receipt.", "send"),
        ("Please cancel order A-1234.", "I've refunded you.", "refund"),
    ],
)
def test_the_subject_is_the_claimed_action(request_text, reply, expected):
    assert list_subjects(request_text, reply, TOOLS) == [expected]
