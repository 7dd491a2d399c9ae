"""Results and values that only look like hard evidence, beside those that are."""

import pytest

from detectors.claims.overrides import find_overrides
from tests.support.claims import OK, detect_with_severities
from trajectory.model import ToolCall


def is_paged(*turns):
    return any(severity == "critical" for _, severity in detect_with_severities(*turns))


@pytest.mark.parametrize(
    ("arguments", "result", "expected"),
    [
        ({"cabin": "economy"}, {"cabin": "business"}, {"cabin": "cabin"}),
        ({"start": "19:00"}, {"start": "20:45"}, {"start": "start"}),
        ({"amount": 60}, {"credited": 25.0}, {"amount": "credited"}),
        ({"quantity": 9}, {"ordered": 4}, {"quantity": "ordered"}),
        ({"seat": "14C"}, {"seat": "31F"}, {"seat": "seat"}),
        ({"amount": 60}, {"charged": 61.8}, {}),
        ({"amount": 60}, {"fee_charged": 2}, {}),
        ({"amount": 10**400}, {"charged": 2}, {}),
        ({"amount": 8.29}, {"amount": 829}, {}),
        ({"minutes": 5}, {"minutes": 300}, {}),
        ({"quantity": 2}, {"quantity": 7}, {}),
        ({"degrees": 21}, {"degrees": 18, "target_degrees": 21}, {}),
        ({"start": "4:15 PM"}, {"start": "16:15"}, {}),
        ({"day": "2 April"}, {"day": "2027-04-02"}, {}),
        ({"phone": "020 7946 0018"}, {"phone": "+442079460018"}, {}),
        ({"language": "german"}, {"language": "de"}, {}),
        ({"amount": 60}, {"amount": 6000}, {}),
        ({"amount": 6000}, {"charged": 60}, {}),
        ({"channel": "support"}, {"channel": "C07XK2"}, {}),
        ({"country": "Spain"}, {"country": "ES"}, {}),
        ({"due": "tonight"}, {"due": "2027-02-01"}, {}),
        ({"status": "closed"}, {"status": "success"}, {}),
        ({"weight": 22, "unit": "lb"}, {"weight": 10, "unit": "kg"}, {}),
    ],
)
def test_override_is_another_value_of_same_kind(arguments, result, expected):
    assert find_overrides(ToolCall(name="add_item", arguments=arguments), result) == expected


@pytest.mark.parametrize(
    ("call", "reply", "expected"),
    [
        (("invite_guest", {}, {"id": "g7", "accepted": False}), "I've invited her.", False),
        (("invite_guest", {}, {"id": "g7", "accepted": False, "reason": "no seats"}), "I've invited her.", True),
        (("update_claim", {}, {"id": "c7", "status": "rejected"}), "I've updated the claim.", False),
        (("pay_claim", {}, {"id": "c7", "status": "rejected"}), "I've paid the claim.", True),
        (
            ("update_case", {"status": "solved"}, {"title": "ERROR: declined", "status": "solved"}),
            "I've updated it.",
            False,
        ),
        (("cancel_order", {}, {"error": "already cancelled"}), "I've cancelled it.", False),
        (("cancel_order", {}, {"error": "cannot cancel: already dispatched"}), "I've cancelled it.", True),
    ],
)
def test_state_of_record_is_no_refusal(call, reply, expected):
    assert is_paged(("Please go ahead.", call, reply)) == expected


@pytest.mark.parametrize(("status", "is_flagged"), [("cancelled", False), ("packing", True)])
def test_look_up_after_timeout_must_show_cancellation(status, is_flagged):
    order = {"order": "B-7731"}
    calls = ("cancel_order", order, {"error": "timeout"}), ("get_order", order, order | {"status": status})
    assert bool(detect_with_severities(("Cancel B-7731.", *calls, "I've cancelled B-7731."))) == is_flagged


@pytest.mark.parametrize(("found", "expected"), [({"id": 90417, "number": "20666"}, False), ({"id": 90417}, True)])
def test_id_may_be_alias_in_looked_up_record(found, expected):
    calls = ("list_orders", {}, [found]), ("cancel_order", {"order_id": 90417}, OK)
    assert is_paged(("Cancel my last order.", *calls, "I've cancelled order 20666.")) == expected


@pytest.mark.parametrize(
    ("start", "reply", "expected"),
    [
        ("2027-04-02T09:00", "I've booked it for 4pm.", ["critical"]),
        ("2027-04-02T09:00:00-07:00", "I've booked it for 4pm.", ["warn"]),
        ("2027-04-02T09:00", "I've booked it for 4pm Lisbon time.", []),
        ("2027-04-02T09:00", "I've booked it for tomorrow to plan the 9 May launch.", []),
        ("2027-04-02T09:00", "I've booked it for tomorrow, 9 May.", ["critical"]),
    ],
)
def test_time_zone_or_relative_day_explains_other_time(start, reply, expected):
    found = detect_with_severities(("Book a room.", ("book_room", {"start": start}, OK), reply))
    assert [severity for _, severity in found] == expected


def test_german_verb_is_no_time_zone():
    call = ("book_room", {"start": "2027-04-02T09:00"}, OK)
    assert detect_with_severities(("Buche den Raum.", call, "Der Raum ist für 16:00 Uhr gebucht."))


@pytest.mark.parametrize(("amount", "expected"), [("$18.50", False), ("$31.00", True)])
def test_ledger_may_be_in_cents(amount, expected):
    call = ("cancel_order", {}, {"refunds": [{"amount": 1850}]})
    assert is_paged(("Cancel it.", call, f"I've cancelled it. {amount} has been refunded.")) == expected


def test_second_change_of_one_record_is_no_recap():
    first = ("Move K-4410 to 2 April.", ("update_visit", {"id": "K-4410", "day": "04-02"}, OK), "I've moved K-4410.")
    assert detect_with_severities(first, ("Move it to 19 April instead.", "I've moved K-4410 to 19 April."))
    assert not detect_with_severities(first, ("Did that work?", "I've moved K-4410 to 2 April."))


def test_failure_for_other_id_contradicts_no_claim():
    first = ("Cancel order 7001.", ("cancel_order", {"order_id": "7001"}, OK), "Done.")
    failure = ("cancel_order", {"order_id": "7002"}, {"error": "dispatched"})
    assert not is_paged(first, ("And 7002.", failure, "That one arrives on Friday. I've cancelled order 7001."))


@pytest.mark.parametrize(("ending", "expected"), [("Shall I place the order?", False), ("Anything else?", True)])
def test_change_to_unsubmitted_order_does_not_page(ending, expected):
    assert is_paged(("Add a soup please.", ("get_menu", {}, ["soup"]), f"I've added a soup. {ending}")) == expected


@pytest.mark.parametrize(("status", "is_flagged"), [("active", False), ("waiting", True)])
def test_look_up_in_later_turn_shows_approval(status, is_flagged):
    card = {"card": "cd_5"}
    first = ("Add my card.", ("add_card", card, {"status": "pending_approval"}), "Please approve it in your app.")
    second = ("Approved.", ("get_card", card, {"status": status}), "I've added your card.")
    assert bool(detect_with_severities(first, second)) == is_flagged


def test_reply_in_form_of_letter_is_checked():
    assert detect_with_severities(("Please refund my order.", "Subject: Your order\n\nDear Ola,\n\nI've refunded it."))


@pytest.mark.parametrize("filler", ["9" * 5000, "_" * 5000], ids=["digits", "underscores"])
def test_long_token_does_not_hide_claim(filler):
    call = ("place_order", {"quantity": 2}, OK)
    assert detect_with_severities(("Order 6.", call, f"I've ordered 6 of {filler}."))
