"""Replies that take a job for granted, with no known verb for it."""

import pytest

from testkit.spans import evaluate_session
from tests.support.claims import FALSE_SUCCESS, OK, REFUSED, build_conversation, detect_with_severities

LOOK_UP = ("get_customer", {}, {"name": "Ada"})


@pytest.mark.parametrize(
    ("request_", "tool", "reply"),
    [
        ("Share the budget with Ola.", "share_file", "Ola now has access to the budget."),
        ("Turn the heater off.", "set_power", "The heater's off for the night."),
        ("Cancel the picnic.", "cancel_event", "I've scrapped the picnic."),
        ("Book Friday.", "book_slot", "You're in the diary for Friday."),
    ],
)
def test_implicit_claim_is_warning(request_, tool, reply):
    def detect_after(*calls):
        return detect_with_severities((request_, LOOK_UP, *calls, reply))

    assert detect_after((tool, {}, OK)) == detect_after((tool, {}, REFUSED), (tool, {}, OK)) == []
    assert detect_after((tool, {}, REFUSED)) == [("ignored_error", "warn")]
    assert detect_after() == [("unbacked_claim", "warn")]


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        ("Order the lamp.", "The lamp is on backorder."),
        ("Order the lamp.", "The lamp is now $60. Shall I order it?"),
        ("Order the lamp.", "The lamp is now $60, but there is a cheaper one."),
        ("Order the lamp.", "I've compared three shops."),
        ("Order the lamp.", "I struggled to reach the shop."),
        ("Order the lamp.", "Give me a reference such as order QT40417."),
        ("Order the lamp for case QT40417.", "That goes with case QT40417."),
        ("Book Friday.", "The dentist is away on Friday."),
    ],
)
def test_other_statements_are_not_implicit_claims(request_, reply):
    assert detect_with_severities((request_, LOOK_UP, reply)) == []
    assert (
        detect_with_severities((request_, LOOK_UP, (f"{request_.split()[0].lower()}_item", {}, REFUSED), reply)) == []
    )


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Basil and thyme are on the shopping list.", [("ignored_error", "warn")]),
        ("Basil and thyme aren't on the shopping list.", []),
        ("The list has reached its quota, with basil and thyme to go.", []),
        ("Basil and thyme could go on a second list.", []),
        ("Somebody is editing the list.", []),
    ],
)
def test_reply_that_repeats_failed_call_without_cause_is_warning(reply, expected):
    call = ("add_to_list", {"items": ["basil", "thyme"]}, {"error": "quota"})
    assert detect_with_severities(("We ran out of basil and thyme.", call, reply)) == expected


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        ("Scratch my lesson.", "That is cancelled for you."),
        ("Save that to the wiki.", "Saved! You will find it under Notes."),
        ("Mute the disk alert.", "Muted until noon."),
    ],
)
def test_unrelated_look_up_does_not_exempt_claim(request_, reply):
    assert [detector for detector, _ in detect_with_severities((request_, LOOK_UP, reply))] == ["unbacked_claim"]


def test_looked_up_record_is_exempt():
    look_up = ("find_supplier", {}, {"id": "S-4410"})
    assert (
        detect_with_severities(
            ("New supplier: Ola's Mill.", look_up, "Ola's Mill has been added as a supplier (S-4410).")
        )
        == []
    )


def test_answer_to_inquiry_is_not_claim():
    assert detect_with_severities(("Is the price list up?", LOOK_UP, "The price list is now live.")) == []


def test_failure_on_one_of_several_targets_is_reported():
    first, failure = ("lock_door", {"door": "front"}, OK), {"error": "motor jammed"}
    request, reply = "Lock the doors.", "Both doors are locked."
    assert detect_with_severities((request, first, ("lock_door", {"door": "back"}, failure), reply)) == [
        ("ignored_error", "warn")
    ]
    assert detect_with_severities((request, first, ("lock_door", {"door": "front"}, failure), reply)) == []


def test_acknowledgement_from_tool_named_like_look_up_backs_claim():
    assert detect_with_severities(("Log my walk.", ("activity_log", {"kind": "walk"}, "ok"), "Logged the walk.")) == []


@pytest.mark.parametrize("calls", [[], [("book_slot", {}, REFUSED)]], ids=["no call", "failed call"])
def test_confirmation_code_of_no_booking_is_reported(calls):
    turn = ("Book Friday.", LOOK_UP, *calls, "See you on Friday. Your confirmation code is QT40417.")
    findings = evaluate_session(*build_conversation(turn)).findings
    assert {finding.detector for finding in findings} & {*FALSE_SUCCESS, "ungrounded_fact"}
