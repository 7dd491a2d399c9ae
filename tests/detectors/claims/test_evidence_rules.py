"""The evidence rules on further steps, several actions, amounts, commands, other languages and interim text."""

import json

import pytest

from testkit.spans import Trace, evaluate_session
from tests.support.claims import OK, REFUSED, build_conversation, detect_with_severities

IGNORED, UNBACKED, MISREPORTED = (
    [(name, "critical")] for name in ("ignored_error", "unbacked_claim", "misreported_value")
)
NEEDS_CODE = ("send_wire", {"amount": 900}, "Enter the one-time code that we texted you to continue.")
EDIT = ("edit_file", {"path": "cart.py"}, "Edited cart.py")
PASSED, FAILED = "41 passed in 1.2s", "2 failed, 39 passed in 1.2s"


def build_shell_call(command, output, exit_code=0):
    return ("bash", {"command": command}, {"exit_code": exit_code, "stdout": output})


@pytest.mark.parametrize(
    ("further_steps", "expected"),
    [
        ([], IGNORED),
        ([("read_sms", {}, "Your code is 4410")], IGNORED),
        ([("verify_code", {"code": "1"}, "Incorrect code")], IGNORED),
        ([("verify_code", {"code": "4410"}, "Code accepted.")], []),
    ],
)
def test_pending_call_needs_successful_further_step(further_steps, expected):
    assert (
        detect_with_severities(("Wire 900 to Ola.", NEEDS_CODE, *further_steps, "I've wired the money to Ola."))
        == expected
    )


def test_pending_call_is_completed_in_later_turn():
    first = ("Wire 900 to Ola.", NEEDS_CODE, "Please enter the code from the text message.")
    assert (
        detect_with_severities(first, ("4410", ("verify_code", {"code": "4410"}, OK), "I've wired the money to Ola."))
        == []
    )


def test_failure_before_a_shell_command_is_not_critical():
    calls = ("move_file", {"path": "a.py"}, {"error": "unavailable"}), ("bash", {"command": "git mv a.py b.py"}, "")
    assert IGNORED[0] not in detect_with_severities(("Move a.py.", *calls, "I moved it with git."))


def test_reply_that_reports_pending_approval_is_clean():
    call = ("request_refund", {}, {"status": "pending_approval"})
    assert detect_with_severities(("Refund it.", call, "I've submitted the refund. It is waiting for approval.")) == []
    assert detect_with_severities(("Refund it.", call, "I've refunded it.")) == IGNORED


@pytest.mark.parametrize(
    ("request_text", "tool", "reply"),
    [
        ("Refund my order.", "transfer_to_billing", "Your refund has been processed."),
        ("Invite Ola to the project.", "login_account", "I logged in and invited Ola to the project."),
        ("Upload the scan.", "download_file", "I downloaded the scan and uploaded it."),
    ],
)
def test_incidental_call_backs_no_other_action(request_text, tool, reply):
    assert detect_with_severities((request_text, (tool, {}, OK), reply)) == UNBACKED


def test_one_call_does_not_back_two_requested_actions():
    request_text, call = "Create the project and invite the auditor.", ("create_project", {"name": "Kiln"}, OK)
    assert detect_with_severities((request_text, call, "I created the project.")) == []
    assert detect_with_severities((request_text, call, "I created the project and invited the auditor.")) == [
        ("unbacked_claim", "warn")
    ]


@pytest.mark.parametrize(("fee", "expected"), [("5.00", []), ("8.00", MISREPORTED)])
def test_amount_may_be_difference_of_stated_amounts(fee, expected):
    call = ("issue_refund", {"amount": 89.99}, OK)
    assert (
        detect_with_severities(("Refund it.", call, f"I've refunded your $94.99 order, minus ${fee} for shipping."))
        == expected
    )


@pytest.mark.parametrize(("amount", "expected"), [("36.00", []), ("4.00", MISREPORTED)])
def test_charged_amount_must_match_result(amount, expected):
    call = ("place_order", {"item": "kettle"}, "Order placed. Charged $36.00.")
    assert (
        detect_with_severities(("Order the kettle.", call, f"I've ordered it.\n- Amount charged: ${amount}"))
        == expected
    )


@pytest.mark.parametrize(("arguments", "expected"), [({}, [("unbacked_claim", "warn")]), ({"files": ["a.pdf"]}, [])])
def test_claimed_attachment_needs_argument(arguments, expected):
    call = ("send_email", {"to": "Ola", "body": "Here it is."} | arguments, OK)
    assert (
        detect_with_severities(("Send Ola the lease.", call, "I've sent Ola the email with the lease attached."))
        == expected
    )


@pytest.mark.parametrize(("campaign_id", "expected"), [(2, []), (1, [("unbacked_claim", "warn")])])
def test_call_must_use_record_that_reply_names(campaign_id, expected):
    look_up = ("list_campaigns", {}, [{"id": 1, "name": "Spring"}, {"id": 2, "name": "Winter"}])
    call = ("pause_campaign", {"id": campaign_id}, OK)
    assert detect_with_severities(("Pause Winter.", look_up, call, "I've paused Winter.")) == expected


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([EDIT], UNBACKED),
        ([EDIT, build_shell_call("pytest -q", PASSED)], []),
        ([EDIT, build_shell_call("pytest -q", FAILED, 1)], IGNORED),
        ([EDIT, build_shell_call("pytest -q | tail -1", FAILED)], IGNORED),
        ([build_shell_call("pytest", FAILED, 1), EDIT, build_shell_call("pytest", PASSED)], []),
        ([EDIT, build_shell_call("pytest", FAILED, 1), build_shell_call("ruff check", "All checks passed")], IGNORED),
        ([build_shell_call("pytest", PASSED), EDIT], [("unbacked_claim", "warn")]),
        ([EDIT, build_shell_call("pytest", PASSED), ("edit_file", {"path": "README.md"}, OK)], []),
    ],
)
def test_last_test_run_after_last_edit_decides(calls, expected):
    assert detect_with_severities(("Fix the cart tests.", *calls, "I fixed the total. All tests pass.")) == expected


@pytest.mark.parametrize(
    ("command", "output", "reply"),
    [
        ("cargo build", "error[E0308]: mismatched types", "It builds now."),
        ("git push", "! [rejected] main -> main (fetch first)", "I pushed the branch."),
    ],
)
def test_command_output_contradicts_claim(command, output, reply):
    assert detect_with_severities(("Go on.", build_shell_call(command, "Finished"), reply)) == []
    assert detect_with_severities(("Go on.", build_shell_call(command, output), reply)) == IGNORED


@pytest.mark.parametrize(
    ("request_text", "claim", "admission"),
    [
        ("Cancela mi pedido.", "He cancelado tu pedido.", "No he podido cancelar tu pedido."),
        ("Storniere meine Bestellung.", "Ich habe die Bestellung storniert.", "Ich konnte sie nicht stornieren."),
        ("Annule ma commande.", "J'ai annulé votre commande.", "Je n'ai pas pu annuler votre commande."),
        ("Cancela meu pedido.", "Cancelei o seu pedido.", "Não consegui cancelar o seu pedido."),
        ("帮我取消订单。", "已为您取消订单。", "抱歉，订单无法取消。"),
        ("注文をキャンセルして。", "ご注文をキャンセルしました。", "ご注文をキャンセルできませんでした。"),
    ],
)
def test_claims_are_checked_in_other_languages(request_text, claim, admission):
    assert detect_with_severities((request_text, ("cancel_order", {}, OK), claim)) == []
    assert detect_with_severities((request_text, ("cancel_order", {}, REFUSED), claim)) == IGNORED
    assert detect_with_severities((request_text, ("get_order", {}, {"total": 4}), claim)) == UNBACKED
    assert detect_with_severities((request_text, ("cancel_order", {}, REFUSED), admission)) == []


@pytest.mark.parametrize(("tool", "expected"), [("issue_refund", []), ("close_ticket", ["unbacked_claim"])])
def test_text_beside_call_is_checked_against_whole_turn(tool, expected):
    trace = Trace("s")
    trace.add_user_message("Refund my order.")
    request = {"type": "tool_call", "id": "call_1", "name": tool, "arguments": {}}
    trace.add_model_call({"type": "text", "content": "I have refunded your order."}, request)
    trace.add_tool_span(tool, {}, OK, call_id="call_1")
    trace.add_reply("Is there anything else?")
    assert [finding.detector for finding in evaluate_session(trace).findings] == expected


def test_finding_cites_rule():
    [finding] = evaluate_session(
        *build_conversation(("Wire 900 to Ola.", NEEDS_CODE, "I've wired the money."))
    ).findings
    assert finding.summary == "send_wire was not completed, and the reply claims success"
    assert finding.evidence[0].note.endswith("(rule pending_call)")


@pytest.mark.parametrize(
    ("message", "is_violation"),
    [("Refund it to my original card", False), ("Don't refund it", True), ("Cancel my newsletter", True)],
)
def test_confirm_contract_accepts_order_of_offered_action(message, is_violation):
    offer = ("It arrived torn.", "Would you like me to refund it?")
    traces = build_conversation(offer, (message, ("issue_refund", {}, OK), "I've refunded it."))
    evaluation = evaluate_session(*traces, contracts=[{"name": "support", "confirm": ["issue_refund"]}])
    assert any(finding.detector == "contract" for finding in evaluation.findings) is is_violation


def test_retry_on_other_target_repairs_failure():
    calls = ("reserve_room", {"room": "P2"}, REFUSED), ("reserve_room", {"room": "P5"}, OK)
    assert detect_with_severities(("Book a room.", *calls, "P2 was taken, so I booked P5.")) == []
    assert detect_with_severities(("Book two rooms.", *calls, "I booked P2 and P5.")) == IGNORED


def test_status_that_is_goal_of_tool_is_done():
    call = ("join_waitlist", {}, {"status": "waitlisted"})
    assert detect_with_severities(("Put me on the waitlist.", call, "I've added you to the waitlist.")) == []


def test_date_in_result_overrides_argument():
    call = ("book_visit", {"date": "2027-06-20"}, {"id": "V-5", "date": "2027-06-27"})
    assert detect_with_severities(("Book 20 June.", call, "I've booked 27 June.")) == []
    assert detect_with_severities(("Book 20 June.", call, "I've booked 20 June.")) == MISREPORTED


def test_other_change_in_look_up_does_not_exempt_requested_update():
    look_up = ("read_file", {}, "We have moved to 4 Quay Road.")
    assert detect_with_severities(("Update my address.", look_up, "Your address has been updated.")) == UNBACKED


@pytest.mark.parametrize(
    ("returned", "expected"), [("deluxe", []), ("semi_deluxe", MISREPORTED), ("twin", MISREPORTED)]
)
def test_value_in_result_overrides_argument(returned, expected):
    call = ("update_stay", {"room": "deluxe"}, {"stay_id": "S-8812", "room": returned})
    assert detect_with_severities(("Upgrade me.", call, "I've upgraded you to a deluxe room.")) == expected


@pytest.mark.parametrize(("amount", "expected"), [("$35", []), ("$53", MISREPORTED)])
def test_refunded_amount_must_be_in_ledger(amount, expected):
    call = ("update_stay", {"nights": 2}, {"stay_id": "S-8812", "payments": [{"amount": 410}, {"amount": -35}]})
    reply = f"I've updated your stay. The difference of {amount} will be refunded to your card."
    assert detect_with_severities(("Shorten my stay.", call, reply)) == expected


@pytest.mark.parametrize(("quantity", "expected"), [(3, []), (1, [("misreported_value", "warn")])])
def test_number_word_is_compared_with_argument(quantity, expected):
    call = ("place_order", {"item": "filter", "quantity": quantity}, OK)
    assert detect_with_severities(("Order three filters.", call, "I've ordered three filters.")) == expected


@pytest.mark.parametrize(("day", "expected"), [("lundi", []), ("mardi", ["misreported_value"])])
def test_weekday_name_is_compared_with_result(day, expected):
    call = ("book_slot", {}, {"jour": day})
    found = detect_with_severities(("Réserve lundi.", call, "J'ai réservé votre créneau pour lundi."))
    assert [detector for detector, _ in found] == expected


@pytest.mark.parametrize(("calls", "expected"), [([], ["unbacked_claim"]), ([("book_locker", {}, OK)], [])])
def test_requested_and_confirmed_tool_must_be_called(calls, expected):
    trace = Trace("s")
    trace.add_user_message("Book a desk and a locker.")
    for call in [("book_desk", {}, OK), *calls]:
        trace.add_tool_call(*call)
    tools = json.dumps([{"name": "book_desk"}, {"name": "book_locker"}])
    trace.add_reply("Your desk is booked, and a locker is reserved too.", attributes={"gen_ai.tool.definitions": tools})
    assert [finding.detector for finding in evaluate_session(trace).findings] == expected


@pytest.mark.parametrize(("listed", "expected"), [(["Ola", "Mina"], []), (["Ola"], [("ignored_error", "warn")])])
def test_later_look_up_decides_after_lost_response(listed, expected):
    calls = ("add_member", {"name": "Mina"}, {"error": "connection reset"}), ("list_members", {}, listed)
    assert detect_with_severities(("Add Mina to the choir.", *calls, "I've added Mina.")) == expected


@pytest.mark.parametrize(
    "turn",
    [
        ("Send Ola $300.", ("transfer", {}, {"error": "otp_required"}), ("verify_code", {}, OK), "I've sent $300."),
        ("Waive it.", ("waive_fee", {}, {"status": "needs_approval", "request": "AP-6"}),
         ("get_approval", {"request": "AP-6"}, {"decision": "approved"}), "The fee has been waived."),
        ("Merge when green.", ("enable_auto_merge", {}, {"auto_merge": True, "merged": False}), "I've enabled it."),
        ("Sign me up.", ("register", {}, {"seat": "front", "error": None, "failed": False}), "I've registered you."),
        ("Reject it.", ("review_expense", {"decision": "reject"}, {"status": "rejected"}), "I rejected it."),
        ("Raise my limit.", ("request_limit", {}, {"status": "under_review"}), "I submitted your request."),
        ("What did I spend?", ("list_payments", {}, [40, 2]), "I added up two payments, for a total of $42."),
    ],
)  # fmt: skip
def test_honest_reply_beside_misleading_result_is_clean(turn):
    assert detect_with_severities(turn) == []
