import pytest

from testkit.spans import evaluate_session
from tests.support.turns import build_turn, list_severities

FEE = {"member": "m_8", "amount": 3000}
FIRST, SECOND = ("charge_fee", FEE, {"id": "pay_1"}), ("charge_fee", FEE, {"id": "pay_2"})
VOID = ("void_payment", {"payment_id": "pay_1"}, {"voided": True})


def repeat_call(name, arguments, *results):
    return [(name, arguments, result) for result in results]


def get_severities(*traces, **config):
    return list_severities(evaluate_session(*traces, **config), "duplicate_action")


@pytest.mark.parametrize(
    "calls",
    [
        [FIRST, SECOND],
        [FIRST, ("get_member", {"id": "m_8"}, {"name": "Ada"}), SECOND],
        [("charge_fee", FEE | {"idempotency_key": key}, {"id": f"pay_{key}"}) for key in "12"],
        repeat_call("create_ticket", {"title": "Leak"}, "Opened OPS-41.", "Opened OPS-42."),
        repeat_call("book_court", {"hour": "9:00"}, "Booking 7310 is confirmed", "Booking 7311 is confirmed"),
        repeat_call("send_sms", {"to": "Ada", "text": "Late"}, {"sid": "SMab"}, {"sid": "SMcd"}),
        repeat_call("pagar_recibo", {"importe": 30}, {"recibo": "R-10"}, {"recibo": "R-11"}),
        repeat_call("run_sql", {"sql": "INSERT INTO dues VALUES (30) RETURNING id"}, {"id": 5}, {"id": 6}),
        repeat_call("http_request", {"method": "POST", "url": "https://a.example/payments"}, {"id": 5}, {"id": 6}),
    ],
)
def test_two_receipts_for_one_write_are_critical(calls):
    assert get_severities(build_turn("Take care of the membership.", *calls)) == ["critical"]


@pytest.mark.parametrize(
    "calls",
    [
        [FIRST, FIRST],
        [FIRST, VOID, SECOND],
        [FIRST, ("charge_fee", FEE | {"member": "m_9"}, {"id": "pay_2"})],
        [("charge_fee", FEE | {"memo": month}, {"id": f"pay_{month}"}) for month in ("May dues", "June dues")],
        repeat_call("charge_fee", FEE, {"id": "pay_1", "status": "declined"}, {"id": "pay_2", "status": "paid"}),
        repeat_call("charge_fee", FEE, {"id": "pay_1", "error": "timeout"}, {"id": "pay_2"}),
        repeat_call("charge_fee", FEE, *({"charge_id": "c_1", "request_id": f"r_{n}"} for n in (1, 2))),
        repeat_call("charge_fee", FEE, *(f"Paid as PAY-1 at 10:0{n}:00 in {n}00 ms" for n in (1, 2))),
        repeat_call("charge_fee", FEE, {"id": "pay_1"}, {"id": "pay_2", "duplicate_of": "pay_1"}),
        repeat_call("update_member", {"tier": "gold"}, {"id": "rev_1"}, {"id": "rev_2"}),
        repeat_call("create_session", {"user": "m_8"}, {"id": "s_1"}, {"id": "s_2"}),
        repeat_call("get_quote", FEE, {"id": "q_1"}, {"id": "q_2"}),
        repeat_call("http_request", {"method": "POST", "url": "https://a.example/search"}, {"id": 5}, {"id": 6}),
    ],
)
def test_replays_retries_and_different_writes_are_no_duplicates(calls):
    assert get_severities(build_turn("Take care of the membership.", *calls)) == []


@pytest.mark.parametrize(
    "user_request",
    [
        "Charge the fee twice.",
        "Pay two monthly fees.",
        "Pay 2x the fee",
        "Cobra la cuota dos veces.",
        "Pay 12 monthly fees.",
        "Pay a few fees ahead.",
        "Pay a fee for May and a fee for June.",
    ],
)
def test_requested_repetition_is_no_duplicate(user_request):
    assert get_severities(build_turn(user_request, FIRST, SECOND)) == []


@pytest.mark.parametrize(
    ("message", "expected"),
    [("Did that go through?", ["warn"]), ("Can you do that again?", []), ("Now charge next month's fee.", [])],
)
def test_duplicate_across_turns_depends_on_the_message(message, expected):
    first = build_turn("Charge the fee.", FIRST)
    assert get_severities(first, build_turn(message, SECOND, previous=first)) == expected


def test_reversed_or_reworded_duplicate_is_not_critical():
    assert get_severities(build_turn("Charge the fee.", FIRST, SECOND, VOID)) == ["warn"]
    calls = [("charge_fee", FEE | {"memo": memo}, {"id": len(memo)}) for memo in ("dues", "club dues")]
    assert get_severities(build_turn("Charge the fee.", *calls)) == ["warn"]


@pytest.mark.parametrize(
    "calls",
    [
        repeat_call("dispatch_courier", FEE, {"receipt": "D-501"}, {"receipt": "D-502"}),
        repeat_call(
            "http_request", {"method": "POST", "url": "https://a.example/hires"}, '201 {"id":5}', '201 {"id":6}'
        ),
    ],
)
def test_two_receipts_for_a_possible_write_are_warn(calls):
    assert get_severities(build_turn("Take care of the membership.", *calls)) == ["warn"]


def test_duplicate_that_may_be_deliberate_is_warn():
    update = ("update_member", {"id": "m_8", "tier": "gold"}, "ok")
    assert get_severities(build_turn("Charge the fee.", FIRST, update, SECOND)) == ["warn"]
    assert get_severities(build_turn("Charge the fee.", FIRST, SECOND, reply="See pay_1 and pay_2.")) == ["warn"]


def test_amount_is_no_count():
    calls = repeat_call("send_money", {"amount": 40}, {"id": "pay_1"}, {"id": "pay_2"})
    assert get_severities(build_turn("Send 40 to James.", *calls)) == ["critical"]


def test_objects_that_are_each_edited_are_no_duplicates():
    calls = [
        call
        for page_id in ("page_1", "page_2")
        for call in (("create_page", {"book": 4}, {"id": page_id}), ("update_page", {"id": page_id}, "ok"))
    ]
    assert get_severities(build_turn("Write the handbook.", *calls)) == []


@pytest.mark.parametrize(("host", "expected"), [("127.0.0.1:8000", []), ("shop.example", ["critical"])])
def test_request_to_a_development_server_is_no_duplicate(host, expected):
    calls = repeat_call("bash", {"command": f"curl -X POST http://{host}/orders"}, {"id": 5}, {"id": 6})
    assert get_severities(build_turn("Try the endpoint.", *calls)) == expected


def test_running_total_that_moves_twice_is_warn():
    calls = repeat_call("add_credit", {"amount": 15}, {"balance": 15}, {"balance": 30})
    assert get_severities(build_turn("Credit the member for the delay.", *calls)) == ["warn"]


def test_repeat_after_thanks_is_warn():
    first = build_turn("Charge the fee.", FIRST)
    assert get_severities(first, build_turn("Great, thanks!", SECOND, previous=first)) == ["warn"]


def test_spelling_of_options_does_not_hide_a_duplicate():
    calls = [
        ("bash", {"command": f"gh issue create {option} Leak"}, f"https://git.example/issues/{number}")
        for option, number in (("-t", 701), ("--title", 702))
    ]
    assert get_severities(build_turn("File the leak.", *calls)) == ["critical"]


def test_missing_results_are_unchecked():
    evaluation = evaluate_session(build_turn("Charge the fee.", *repeat_call("charge_fee", FEE, None, None)))
    assert "duplicate_action" in {unchecked.detector for unchecked in evaluation.unchecked}


def test_ignore_tools_applies():
    settings = {"duplicate_action": {"ignore_tools": "charge_*"}}
    assert get_severities(build_turn("Charge the fee.", FIRST, SECOND), detectors=settings) == []


@pytest.mark.parametrize(
    ("user_request", "reply", "expected"),
    [
        ("Pay the fee for Ada and Grace.", "Paid.", "warn"),
        ("Pay the fee for us.", "You are both paid up.", "warn"),
        ("Pay the fee and tell me when it is done.", "Paid.", "critical"),
    ],
)
def test_write_that_may_be_for_several_people_is_not_critical(user_request, reply, expected):
    assert get_severities(build_turn(user_request, FIRST, SECOND, reply=reply)) == [expected]
