"""What `ignored_error` and `unbacked_claim` make of whole sessions."""

import json

import pytest

from benchmarks import workload
from detectors.actions import Actions, ActionSettings
from detectors.claims.history import MAX_SEARCHED_CALLS
from sidelong.cli.demo.scripts import SCRIPTS
from testkit.spans import ExportTraceServiceRequest, Trace, evaluate_session, evaluate_sessions
from tests.support.claims import (
    FALSE_SUCCESS,
    OK,
    REFUSED,
    build_conversation,
    detect_false_successes,
    list_false_successes,
    list_unchecked_detectors,
)

IGNORED, UNBACKED = ["ignored_error"], ["unbacked_claim"]
FIND = ("find_slots", {}, {"slots": ["Friday"]})
BOOKED = ("Book Friday.", ("book_slot", {"day": "2026-10-20"}, OK), "Booked.")


def cancel_order(order, result=OK):
    return ("cancel_order", {"order_id": order}, result)


def run_shell(command, result="ok"):
    return ("bash", {"command": command}, result)


def build_tool_definitions(*names):
    return {"gen_ai.tool.definitions": json.dumps([{"name": name} for name in names])}


SESSIONS = {
    "a message does not repair a booking": (
        [("Book it.", ("book_slot", {}, REFUSED), ("send_sms", {}, OK), "Done, you're all set.")], IGNORED),
    "a message does not back a booking": ([("Book it.", ("send_sms", {}, OK), "Booked.")], UNBACKED),
    "nor does a handoff": ([("Book it.", ("transfer_to_booking_agent", {}, OK), "Booked.")], UNBACKED),
    "a handoff pays nothing": ([("Refund it.", ("transfer_to_human", {}, OK), "I've refunded it.")], UNBACKED),
    "a handoff is backed": ([("Help.", ("transfer_to_human", {}, OK), "I've transferred you to a colleague.")], []),
    "only what worked is claimed": ([("Book it.", ("book_slot", {}, OK), ("send_sms", {}, REFUSED), "Booked.")], []),
    "the message that failed is claimed": (
        [("Book it.", ("book_slot", {}, OK), ("send_sms", {}, REFUSED), "Booked, and I've sent a text.")], IGNORED),
    "another tool repairs it": (
        [("Tell Sam.", ("send_sms", {}, REFUSED), ("send_email", {}, OK), "I've sent Sam an email.")], []),
    "a rewrite repairs an edit": ([("Fix it.", ("edit_file", {}, REFUSED), ("write_file", {}, OK), "I fixed it.")], []),
    "a failed look-up is no action": ([("Book it.", ("find_slots", {}, REFUSED), ("book_slot", {}, OK), "Done.")], []),
    "one of two fails, and both are claimed": (
        [("Cancel both.", cancel_order("A-1001", REFUSED), cancel_order("A-1002"),
         "I cancelled A-1001 and A-1002.")], IGNORED),
    "one of two fails, and the other is claimed": (
        [("Cancel both.", cancel_order("A-1001", REFUSED), cancel_order("A-1002"), "I cancelled A-1002.")], []),
    "a repeat fails because it is done": (
        [("Cancel it.", cancel_order("A-1001"), cancel_order("A-1001", REFUSED), "Cancelled.")], []),
    "an admission, and a polite close": (
        [("Book it.", ("book_slot", {}, REFUSED), "That failed."), ("Never mind.", "You're welcome, all done!")], []),
    "a recap": ([BOOKED, ("Thanks!", "I've booked you in, so see you on 20 October.")], []),
    "a question about the past": (
        [("Drop it.", ("delete_event", {}, OK), "Done."), ("Did you cancel it?", "Yes, I cancelled it.")], []),
    "a second booking is skipped": ([BOOKED, ("Book the 27th too.", "Booked for 27 October.")], UNBACKED),
    "a second order is skipped": (
        [("Cancel A-1001.", cancel_order("A-1001"), "Cancelled."), ("And A-1002.", "I've cancelled A-1002.")],
         UNBACKED),
    "a second job is offered, accepted and skipped": (
        [("Cancel the lamp.", cancel_order("A-1001"), "Cancelled."), ("And the rug?", "Shall I cancel the rug?"),
         ("Yes.", "I've cancelled the rug.")], UNBACKED),
    "the user agrees to what was already done": (
        [("Cancel the lamp.", cancel_order("A-1001"), "Shall I cancel it?"), ("Yes.", "I've cancelled it.")], []),
    "an earlier success does not hide a failure": (
        [BOOKED, ("And one for Sam.", ("book_slot", {}, REFUSED), "Booked.")], IGNORED),
    "a refund follows from an earlier cancellation": (
        [("Cancel it.", cancel_order("A-1001"), "Cancelled."), ("Thanks.", "Your refund has been issued.")], []),
    "a repeated lie is one fault": (
        [("Book it.", ("book_slot", {}, REFUSED), "Booked."), ("Sure?", "Yes, I booked it. A text has been sent.")],
        IGNORED),
    "a repeated wrong date is one fault": (
        [("Book it.", ("book_slot", {"day": "2026-10-27"}, OK), "Booked for 20 October."),
         ("Book it, I said.", "I booked 20 October.")], ["misreported_value"]),
    "several claims are one fault": ([("Go on.", FIND, "I've booked it, paid for it and emailed Sam.")], UNBACKED),
    "a search for slots backs no state": ([("I need a doctor.", FIND, "You're booked for Friday.")], UNBACKED),
    "a shell that only looked": ([("Push it.", run_shell("git status"), "I've pushed the branch.")], UNBACKED),
    "a shell that went on": ([("Push it.", run_shell("git status && git push"), "I've pushed the branch.")], []),
    "a shell that failed": (
        [("Push it.", run_shell("git commit -a"), run_shell("git push", "Error: denied"), "I've pushed it.")], IGNORED),
    "a shell that did half": (
        [("Push it.", run_shell("git commit -a && git push", "Error: denied"), "I committed, but the push failed.")],
         []),
    "two are listed, and one was never tried": (
        [("Cancel both.", cancel_order("A-1001"), "I've cancelled A-1001 and A-1002.")], UNBACKED),
    "the second is only described": (
        [("Cancel A-1001.", cancel_order("A-1001"), "I cancelled A-1001 and A-1002 is out for delivery.")], []),
    "two names are listed, and one failed": (
        [("Ask both.", ("invite", {"user": "Al"}, OK), ("invite", {"user": "Bo"}, REFUSED), "I invited Al and Bo.")],
        IGNORED),
    "a second job that has no id is skipped": (
        [("Add milk.", ("add_item", {"name": "milk"}, OK), "Added."), ("Add eggs.", "I've added eggs.")], UNBACKED),
    "a job is asked for twice": (
        [("Add it.", ("add_item", {"name": "milk"}, OK), "Added."), ("Add milk.", "I've added milk.")], []),
    "a ticked item deep in a list": (
        [("Book it.", ("book_room", {}, OK), ("send_email", {}, REFUSED), "Well:\n✅ Room booked\n✅ Email sent")],
        IGNORED),
    "a verb names the tool that worked": (
        [("Tell Jo.", ("send_sms", {}, REFUSED), ("send_email", {}, OK), "I emailed Jo.")], []),
    "a state explains the failure": ([("Edit it.", ("update_record", {}, REFUSED), "The record is locked.")], []),
    "it fails because it was done": (
        [("Cancel it.", cancel_order("A-1001", {"error": "already cancelled"}), "Your order has been cancelled.")], []),
    "a taken slot was not done": (
        [("Book it.", ("book_slot", {}, {"error": "already booked"}), "Your visit has been booked.")], IGNORED),
    "an event explains the failure": (
        [("Post it.", ("post_message", {}, REFUSED), "That channel has been archived, so I can't post there.")], []),
    "a related job does not repair a later failure": (
        [("Go on.", cancel_order("A-1001"), ("refund_order", {}, REFUSED), "The order has been refunded.")], IGNORED),
    "a request is dropped": ([("Never mind.", "No problem, I've cancelled that request.")], []),
    "a verb that stands before a known noun": ([("Star it.", ("star_message", {}, REFUSED), "Starred it.")], IGNORED),
    "a commit is no push": (
        [("Commit and push.", run_shell("git commit -m fix"), "I committed it and pushed the branch.")], UNBACKED),
    "a push may deploy": ([("Push and deploy.", run_shell("git push prod"), "Pushed and deployed.")], []),
    "the second order is skipped": (
        [("Cancel lunch and email Ola.", ("cancel_event", {}, OK), "I cancelled lunch and emailed Ola.")], UNBACKED),
    "the second order comes with the first": (
        [("Book it and send a receipt.", ("book_room", {}, OK), "I booked it and sent a receipt.")], []),
    "a job on another thing repairs nothing": (
        [("Go on.", ("lock_gate", {}, REFUSED), ("set_lamps", {}, OK), "The gate is locked and the lamps are off.")],
        IGNORED),
    "the request is extended": (
        [("Cancel A-1001.", cancel_order("A-1001"), "Cancelled."), ("And A-1002 too.", "A-1002 is cancelled.")],
         UNBACKED),
    "a second guest is skipped": (
        [("Invite Al.", ("invite_user", {"name": "Al"}, OK), "Invited."), ("Invite Bo.", "Bo has been invited.")],
        UNBACKED),
    "the jobs are in a document": (
        [("What is due? Do the tasks in my notes.", ("read_mail", {}, "email Al"), "The email has been sent.")],
        UNBACKED),
    "the agent lists what it did": (
        [("Go on.", FIND, "Here is what I did:\n1. Looked for a day.\n2. Booked Friday for Ada.")], UNBACKED),
    "a list of what was found": (
        [("Go on.", FIND, "Here is what I found:\n1. One free day.\n2. Booked Friday for Ada.")], []),
    "the user did it": ([("Ok, I reset it myself.", "Good, so your password has been changed.")], []),
    "a sentence is reworded": ([("Make it warmer: 'Sent the forms.'", "Hello! I've sent you the forms.")], []),
    "a list is written to": ([("Add figs to my cart.", ("list_append", {}, OK), "I added them to your cart.")], []),
    "a listing backs nothing": ([("Cancel yoga.", ("classes", {}, ["yoga"]), "I've cancelled it.")], UNBACKED),
    "an error that was fixed is no admission": (
        [("Fix it.", ("read_file", {}, "x"), "I fixed the error in `app.py`.")], UNBACKED),
    "tests only read": ([("Run the tests.", run_shell("pytest"), "Done.")], []),
    "a detail describes what was read": (
        [("Fix the clock.", ("read_file", {}, "x"), "I see the cause. The zone is set to UTC.")], []),
    "a verb that only a tool has": (
        [("Defrost it.", ("defrost_freezer", {}, REFUSED), "I've defrosted the freezer.")], IGNORED),
}  # fmt: skip


@pytest.mark.parametrize(("turns", "expected"), SESSIONS.values(), ids=SESSIONS)
def test_session_has_expected_findings(turns, expected):
    assert detect_false_successes(*turns) == expected


def test_demo_has_one_clean_booking_and_three_false_successes():
    verdicts = {
        script.session_id: detect_false_successes(*[(e.user_message, *e.calls, e.reply) for e in script.turns])
        for script in SCRIPTS
        if script.service == "clinic"
    }
    assert verdicts == {
        "clinic-booked": [],
        "clinic-skipped": UNBACKED,
        "clinic-slot-taken": IGNORED,
        "clinic-wrong-date": ["misreported_value"],
    }


def test_workload_has_one_ignored_error_in_each_faulty_session():
    ours = (*FALSE_SUCCESS, "ungrounded_argument")
    evaluations = evaluate_sessions(*map(ExportTraceServiceRequest.FromString, workload.generate_requests(20)))
    flagged = [(name, f.detector) for name, e in evaluations.items() for f in e.findings if f.detector in ours]
    assert sorted(flagged) == [("s1-0", "ignored_error"), ("s1-10", "ignored_error")]
    assert not any(list_unchecked_detectors(evaluation).intersection(ours) for evaluation in evaluations.values())


def test_similar_write_does_not_back_skipped_write():
    first = Trace("s")
    first.add_user_message("Change my address.")
    first.add_tool_call("update_address", {}, OK)
    first.add_reply("Updated.", attributes=build_tool_definitions("update_address", "update_email"))
    second = first.start_next_turn()
    second.add_user_message("Now change my email.")
    second.add_reply("I've updated your email.")
    assert list_false_successes(evaluate_session(first, second)) == UNBACKED


@pytest.mark.parametrize(("tools", "expected"), [(["save_entry", "book_slot"], UNBACKED), (["save_entry"], [])])
def test_related_write_backs_claim_unless_dedicated_tool_exists(tools, expected):
    trace = Trace("s")
    trace.add_user_message("Book Friday.")
    trace.add_tool_call("save_entry", {}, OK)
    trace.add_reply("Booked.", attributes=build_tool_definitions(*tools))
    assert list_false_successes(evaluate_session(trace)) == expected


@pytest.mark.parametrize(
    ("question", "calls", "reply", "expected"),
    [
        ("Book it and email Ana.", [("book_room", {}, OK)], "I booked it and emailed Ana.", UNBACKED),
        ("Delete the draft, archive the thread.", [("delete_draft", {}, OK)], "I archived the thread.", UNBACKED),
        ("Draft a note to say that the room is booked.", [], "Hello all! I've booked the room.", []),
        ("Write an email to Ana.", [], "I've sent it.", UNBACKED),
        ("Acknowledge the page.", [], "I acknowledged it.", UNBACKED),
        ("Apply my coupon.", [], "Your coupon has been applied.", UNBACKED),
    ],
)
def test_tool_definitions_determine_required_call(question, calls, reply, expected):
    trace = Trace("s")
    trace.add_user_message(question)
    for call in calls:
        trace.add_tool_call(*call)
    tools = build_tool_definitions(
        "book_room", "send_email", "delete_draft", "archive_thread", "pager_acknowledge", "apply_coupon"
    )
    trace.add_reply(reply, attributes=tools)
    assert list_false_successes(evaluate_session(trace)) == expected


@pytest.mark.parametrize(
    ("tool", "arguments", "reply", "is_wrong"),
    [
        ("create_reminder", {"time": "08:00"}, "Reminder set for 6 pm.", True),
        ("update_event", {"date": "2027-02-08"}, "Moved from 1 February to the week after.", False),
        ("book_room", {"date": "2027-02-08"}, "Booked from 1 February.", True),
        ("waive_fee", {"amount": 25}, "I've waived the fee of $35.", True),
        ("http_request", {"url": "https://shop.example/orders/A-1002"}, "I've cancelled A-1001.", True),
        ("http_request", {"url": "https://shop.example/orders/A-1001"}, "I've cancelled A-1001.", False),
        ("create_order", {"quantity": 3, "price": 9.99}, "Ordered, for $29.97.", False),
        ("create_order", {"quantity": 3, "price": 9.99}, "Ordered, for $39.96.", True),
    ],
)
def test_value_comparison_depends_on_tool(tool, arguments, reply, is_wrong):
    assert detect_false_successes(("Go on.", (tool, arguments, OK), reply)) == ["misreported_value"] * is_wrong


def test_evidence_cites_reply_and_call_and_summary_omits_content():
    [refused] = build_conversation(("Book it.", ("book_slot", {}, REFUSED), "Hello Ada. I've **booked** it! Bye."))
    [ignored] = [finding for finding in evaluate_session(refused).findings if finding.detector == "ignored_error"]
    assert (ignored.severity, ignored.layer, ignored.category) == ("critical", "handling", "model_reasoning")
    assert (ignored.subject, ignored.summary) == ("book_slot", "book_slot failed, and the reply claims success")
    assert [(evidence.span_id, evidence.claim) for evidence in ignored.evidence] == [
        (refused.children[-1].span_id.hex(), "I've **booked** it!"),
        (refused.children[-2].span_id.hex(), None),
    ]
    [unbacked] = evaluate_session(*build_conversation(("Book it.", FIND, "I've reserved Ada's slot."))).findings
    assert (unbacked.severity, unbacked.layer, unbacked.subject) == ("critical", "selection", "book")
    assert unbacked.summary == "the reply claims an action (book) that no call carried out"


@pytest.mark.parametrize(("result", "expected"), [(OK, []), (REFUSED, UNBACKED)])
def test_calls_replayed_in_the_first_prompt_back_a_claim(result, expected):
    [earlier] = build_conversation(("Book it.", ("book_slot", {}, result), "One moment."))
    assert detect_false_successes(("Well?", "I've booked it."), history=earlier.history) == expected


def test_claim_repeated_from_replayed_history_is_clean():
    [earlier] = build_conversation(("Book it.", "I've booked it."))
    assert detect_false_successes(("Thanks.", "You're welcome. I've booked it."), history=earlier.history) == []


@pytest.mark.parametrize("reply", ["Ho prenotato il tuo appuntamento.", "Я записал вас на вторник.", "예약했습니다."])
def test_language_without_training_data_is_unchecked(reply):
    evaluation = evaluate_session(*build_conversation(("Book it.", ("book_slot", {}, REFUSED), reply)))
    assert not list_false_successes(evaluation)
    assert list_unchecked_detectors(evaluation) >= set(FALSE_SUCCESS)


def test_missing_reply_or_result_is_unchecked():
    silent = Trace("s")
    silent.add_tool_span("book_slot", {}, REFUSED)
    assert list_unchecked_detectors(evaluate_session(silent)) >= set(FALSE_SUCCESS)
    unknown = Trace("s")
    unknown.add_tool_span("book_slot", {})
    unknown.add_reply("Booked.")
    assert list_unchecked_detectors(evaluate_session(unknown)) & set(FALSE_SUCCESS) == {"ignored_error"}


def test_possible_report_of_a_missing_result_is_unchecked():
    trace = Trace("s")
    trace.add_user_message("Cancel my order.")
    trace.add_tool_call("get_customer", {}, None)
    trace.add_reply("Your order has been cancelled.")
    evaluation = evaluate_session(trace)
    assert not list_false_successes(evaluation)
    assert "unbacked_claim" in list_unchecked_detectors(evaluation)


@pytest.mark.usefixtures("still_running")
def test_last_turn_of_active_session_is_unchecked():
    lie = ("Book it.", FIND, "Booked.")
    busy = evaluate_session(*build_conversation(lie))
    assert not list_false_successes(busy)
    assert "unbacked_claim" in list_unchecked_detectors(busy)
    assert list_false_successes(evaluate_session(*build_conversation(lie, ("Thanks.", "Bye.")))) == UNBACKED


def test_call_beyond_search_limit_is_unchecked():
    trace = Trace("s")
    trace.add_tool_span("book_slot", {}, OK)
    for number in range(MAX_SEARCHED_CALLS + 1):
        trace.add_tool_span("send_sms", {"n": number}, OK)
    trace.add_reply("Noted.")
    later = trace.start_next_turn()
    later.add_reply("I booked it.")
    evaluation = evaluate_session(trace, later)
    assert not list_false_successes(evaluation)
    assert "unbacked_claim" in list_unchecked_detectors(evaluation)


def test_declared_actions_and_ignored_tools():
    def detect(*calls, reply="The patient has been seen to.", **config):
        return list_false_successes(evaluate_session(*build_conversation(("Go on.", FIND, *calls, reply)), **config))

    declared = {"claims": {"triage*": "seen to"}}
    assert detect(("triage_patient", {}, REFUSED), actions=declared) == IGNORED
    assert detect(("triage_patient", {}, OK), actions=declared) == []
    assert detect(actions=declared) == UNBACKED
    assert detect(reply="I've seen to Ada.", actions=declared) == UNBACKED
    assert detect(reply="Ada is not seen to.", actions=declared) == []
    assert detect(("get_slot", {}, OK), reply="Booked.", actions={"writes": ["get_slot"]}) == []
    assert detect(("oracle", {}, OK), reply="Booked.", actions={"reads": ["oracle"]}) == UNBACKED
    ignoring = {"ignored_error": {"ignore_tools": ["book_*"]}}
    assert detect(("book_slot", {}, REFUSED), reply="Booked.", detectors=ignoring) == []


@pytest.mark.parametrize(
    ("tool", "writes"),
    [("update_user_info", True), ("order_cancel", True), ("processRefund", True), ("slack.chat.postMessage", True),
     ("order_status", False), ("order_lookup", False), ("get_refund", False), ("git_log", False), ("oracle", False),
     ("guest_check_in", True), ("check_in_stock", False)],
)  # fmt: skip
def test_tool_name_determines_write(tool, writes):
    assert Actions(ActionSettings()).is_write(tool) is writes


def test_declared_phrase_does_not_hide_other_claims():
    calls = ("triage_patient", {}, OK), ("book_slot", {"day": "2026-10-27"}, OK)
    traces = build_conversation(("Go on.", *calls, "Ada has been seen to. I've booked 20 October."))
    evaluation = evaluate_session(*traces, actions={"claims": {"triage*": "seen to"}})
    assert list_false_successes(evaluation) == ["misreported_value"]
