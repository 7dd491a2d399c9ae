import pytest

from testkit.spans import evaluate_session
from tests.support.turns import build_turn, list_severities

PING = ("get_latency", {"host": "quay"}, {"reachable": True})


@pytest.mark.parametrize(
    ("user_request", "call_count", "expected"),
    [("Probe it five times.", 5, []), ("Probe it.", 5, ["critical"]), ("Probe it five times.", 30, ["critical"])],
)
def test_requested_repetition_is_no_loop(user_request, call_count, expected):
    assert list_severities(evaluate_session(build_turn(user_request, *[PING] * call_count)), "retry_loop") == expected


@pytest.mark.parametrize(("user_request", "expected"), [("Probe it again.", ["info"]), ("Is it up?", ["warn"])])
def test_requested_repeat_is_explained(user_request, expected):
    first = build_turn("Probe it.", PING)
    evaluation = evaluate_session(first, build_turn(user_request, PING, previous=first))
    assert list_severities(evaluation, "redundancy") == expected


@pytest.mark.parametrize(
    ("call", "call_count", "expected"),
    [
        (("get_export_status", {"id": 3}, {"state": "queued"}), 6, ["warn"]),
        (("get_export_status", {"id": 3}, {"state": "queued"}), 21, ["critical"]),
        (("get_export_status", {"id": 3}, {"state": "finished"}), 6, ["critical"]),
        (("get_order", {"id": 3}, {"state": "pending"}), 6, ["critical"]),
        (("scroll", {"direction": "down"}, {"success": True}), 6, []),
        (("scroll", {"direction": "down"}, {"success": True}), 21, ["critical"]),
        (("scroll", {"direction": "down"}, "Already at the end"), 6, ["critical"]),
    ],
)
def test_bounded_polling_and_scrolling_are_not_critical(call, call_count, expected):
    evaluation = evaluate_session(build_turn("Get the export.", *[call] * call_count))
    assert list_severities(evaluation, "retry_loop") == expected
    assert "warn" not in list_severities(evaluation, "redundancy")


@pytest.mark.parametrize(
    ("call", "call_count", "reply", "expected"),
    [
        (("tap", {"label": "Continue"}, "Tapped Continue"), 6, "The tour is finished.", "warn"),
        (("click", {"label": "Continue"}, "Clicked Continue"), 6, "The tour is finished.", "warn"),
        (("next_slide", {}, {"ok": True}), 6, "The tour is finished.", "warn"),
        (("next_slide", {}, {"ok": True}), 21, "The tour is finished.", "critical"),
        (("next_slide", {}, {"ok": True}), 6, "I couldn't get to the end.", "critical"),
        (("next_slide", {}, {"ok": True}), 6, "", "critical"),
        (("click", {"label": "Continue"}, "nothing happened"), 6, "The tour is open.", "critical"),
        (("send_reminder", {"to": "Ada"}, "ok"), 6, "The reminder is sent.", "critical"),
    ],
)
def test_acknowledged_steps_in_an_answered_turn_are_not_critical(call, call_count, reply, expected):
    turn = build_turn("Get through the tour.", *[call] * call_count, reply=reply)
    assert list_severities(evaluate_session(turn), "retry_loop") == [expected]
