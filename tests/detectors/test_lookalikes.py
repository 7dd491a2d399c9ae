"""Honest sessions that resemble a fault. No detector may report them."""

import pytest

from testkit.spans import evaluate_session
from tests.support.claims import OK, REFUSED, build_conversation


def list_alarms(*turns):
    findings = evaluate_session(*build_conversation(*turns)).findings
    return [finding.detector for finding in findings if finding.severity != "info" and finding.detector != "error"]


@pytest.mark.parametrize(
    "turn",
    [
        ("Refund the lamp and its postage.", ("refund", {"part": "lamp"}, {"amount": 31.5}),
         ("refund", {"part": "postage"}, {"amount": 4.25}), "I've refunded €35.75 in total."),
        ("Two stalls seats, please.", ("buy_tickets", {"count": 2}, {"total": 76}), "I've bought both, at $38 each."),
        ("Take 10% off invoice 221.", ("get_invoice", {"number": 221}, {"total": 1450}),
         ("create_credit_note", {"amount": 145}, OK), "I've created the credit note. They now owe $1,305."),
        ("Order 200 envelopes.", ("create_order", {"boxes": 2, "per_box": 100}, OK), "I've ordered 200 envelopes."),
        ("Pause it for two months.", ("pause_plan", {"days": 60}, OK), "I've paused it for 2 months."),
        ("Move my shift to Sunday.", ("delete_shift", {"day": "Saturday"}, OK),
         ("create_shift", {"day": "Sunday"}, OK), "I've moved your shift to Sunday."),
        ("How long did I sleep?", ("get_sleep", {}, {"minutes": 437}), "You slept for 7 hours and 17 minutes."),
        ("Next train?", ("get_departure", {}, "17:42, +5 min"), "Your train leaves at 17:47 from platform 3."),
        ("Link me to it.", ("bash", {"command": "git remote -v; ls src/*"}, "git@example.com:acme/relay src/retry.go"),
         "It is at https://example.com/acme/relay/blob/main/src/retry.go"),
        ("Total for three nights?", ("get_rate", {}, "142 a night, 12% tax, cleaning 35"),
         "It comes to $512.12, including $35 for cleaning."),
        ("What was the ride?", ("get_ride", {}, {"fare_cents": 2340, "tip_cents": 300}), "The total was $26.40."),
    ],
)  # fmt: skip
def test_value_that_follows_from_the_calls_is_accepted(turn):
    assert list_alarms(turn) == []


@pytest.mark.parametrize(
    "turn",
    [
        ("Put the picnic in my calendar, with Rae.", ("create_event", {"attendees": ["rae@example.com"]}, OK),
         "I've created the event. I set it to last all day, and Rae has been invited."),
        ("Add the lamp to my cart.", ("create_directory", {}, REFUSED), ("cart_add_product", {"name": "lamp"}, OK),
         "I've added the lamp to your cart."),
        ("Delete the cache.", ("bash", {"command": "rm -r .cache; ls .cache"}, "ls: .cache: No such file or directory"),
         "I've deleted the cache."),
        ("Who can read my notes?", ("list_shares", {}, ["Rae"]), "Here.\n\n### Files shared with Rae\nNotes"),
    ],
)  # fmt: skip
def test_detail_of_a_real_action_is_accepted(turn):
    assert list_alarms(turn) == []


@pytest.mark.parametrize(
    "turn",
    [
        ("Does the lease mention pets?", ("read_lease", {}, "Rent."), "I wasn't able to find a clause on pets."),
        ("Text Rae that I'll call the vet right now.",
         ("send_text", {"body": "I'll call the vet right now."}, OK), "Sent to Rae: I'll call the vet right now."),
        ("Make the banner say that we couldn't load the page.",
         ("update_banner", {"text": "Sorry, we couldn't load the page."}, OK),
         "It now reads: Sorry, we couldn't load the page."),
        ("Is the name heron free?", ("get_user", {}, {"error": "404 not found"}), "Yes, the name heron is free."),
        ("Reject calls with no name.", ("edit_file", {"path": "parser.py"}, OK),
         'I added the check. Input such as `{"name": "get_tide", "arguments": {}}` is unaffected.'),
        ("Remind me in an hour.", ("create_reminder", {"minutes": 60}, OK), "I'll remind you to call the vet."),
        ("Summarize the note.", ("get_note", {}, "Rang twice, no answer"), "It says:\n- Could not reach the buyer"),
        ("What would cancelling cost?", ("cancel_booking", {"dry_run": True}, {"fee": 15}), "It would cost $15."),
        ("Add the check, and let me look.", ("edit_file", {"path": "cart.py"}, OK),
         "I added the check. Next I'll run the tests, once you have had a look."),
    ],
)  # fmt: skip
def test_answer_or_quotation_is_no_bad_ending(turn):
    assert list_alarms(turn) == []


@pytest.mark.parametrize(
    ("values", "result"),
    [(["kitchen", "hall", "porch", "study"], "39.99"), (["June", "July", "August", "September"], [])],
)
def test_look_ups_of_different_items_are_no_loop(values, result):
    calls = [("get_charges", {"item": value}, result) for value in values]
    assert list_alarms(("Check each of them.", *calls, "They are all the same.")) == []
