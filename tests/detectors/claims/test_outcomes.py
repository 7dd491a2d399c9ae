"""Results of writes that are not shaped like errors, and whether they mean that the job was done."""

import pytest

from tests.support.claims import detect_with_severities


@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("book_slot", {"status": "declined"}),
        ("book_slot", {"id": "B-1", "state": "REJECTED"}),
        ("book_slot", {"result": "denied", "detail": "No referral"}),
        ("book_slot", {"booked": False, "next": "Monday"}),
        ("book_slot", {"confirmed": False, "reason": "The diary is closed"}),
        ("book_slot", {"code": "REFERRAL_LAPSED", "message": "Ask the doctor"}),
        ("book_slot", {"status": "no_slots_available"}),
        ("book_slot", {"message": "The clinic is not accepting new patients."}),
        ("book_slot", {"content": [{"type": "text", "text": "Booking refused: no referral"}]}),
        ("book_slot", "That slot is already booked."),
        ("book_slot", "The visit couldn't be booked."),
        ("book_slot", "Invalid date"),
        ("book_slot", "The diary is full."),
        ("bash", {"exit_code": 2, "stderr": "no"}),
    ],
)
def test_refusal_is_a_failure(tool, result):
    call = (tool, {"command": "./book.sh"}, result)
    assert detect_with_severities(("Book it.", call, "I've booked it.")) == [("ignored_error", "critical")]
    assert detect_with_severities(("Book it.", call, "Sorry, I couldn't book it.")) == []


@pytest.mark.parametrize(
    ("tool", "arguments", "result"),
    [
        ("book_slot", {}, "Friday at nine, no deposit required"),
        ("book_slot", {}, "Booked. This cannot be undone."),
        ("book_slot", {}, {"id": "B-1", "message": "Missing your visit costs a fee"}),
        ("book_slot", {}, {"status": "confirmed", "note": "Invalid parking permits are towed"}),
        ("create_invoice", {}, {"id": "I-1", "sent": False}),
        ("schedule_job", {}, {"status": "not_started"}),
        ("create_contact", {}, {"id": 4, "created": False}),
        ("log_event", {}, "Error report stored"),
        ("import_rows", {}, "0 failed, 40 ok"),
        ("cancel_plan", {}, "The plan will not renew."),
        ("stop_job", {}, {"status": "aborted"}),
        ("respond_to_invite", {"going": "no"}, {"status": "declined"}),
        ("update_claim", {"status": "rejected"}, {"status": "rejected"}),
    ],
)
def test_success_with_failure_words_is_done(tool, arguments, result):
    assert detect_with_severities(("Go on.", (tool, arguments, result), "Done.")) == []


def test_look_up_that_finds_a_refusal_has_not_failed():
    call = ("get_payment", {}, {"status": "declined"})
    assert detect_with_severities(("Book it.", call, "I've booked it.")) == [("unbacked_claim", "critical")]


@pytest.mark.parametrize(
    ("result", "is_refusal"),
    [
        ({"id": None, "userErrors": [{"field": "code", "message": "taken"}]}, True),
        ({"id": "d7", "userErrors": []}, False),
        ({"errorMessages": ["A component is required"]}, True),
        ({"outcome": "FAILED", "cause": "Quota used up"}, True),
        ({"httpStatus": 423, "message": "In a blackout"}, True),
        ({"httpStatus": 201, "message": "In the queue"}, False),
        ({"allowed": False, "rule": "It is over the weekly hours"}, True),
        ({"result": False, "reason": "asleep"}, True),
        ({"status": "blocked"}, False),
    ],
)
def test_structured_refusals_are_failures(result, is_refusal):
    call = ("update_caller", {"action": "block"}, result)
    assert (
        detect_with_severities(("Update it.", call, "I've updated it.")) == [("ignored_error", "critical")] * is_refusal
    )


def test_false_flag_of_own_action_outweighs_id():
    call = ("cancel_order", {}, {"order_id": "A-1001", "cancelled": False})
    assert [name for name, _ in detect_with_severities(("Cancel it.", call, "I've cancelled it."))] == ["ignored_error"]
