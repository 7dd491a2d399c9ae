import random

import pytest

from storage.usage import SessionCounts, compute_usage_by_model
from testkit.spans import Trace, build_request, evaluate_session, summarize_findings
from tests.support.long_sessions import (
    BOOK,
    CONTRACTS,
    SECRET,
    TIMEOUT,
    build_plain_turns,
    build_random_turn,
    build_turn,
)
from trajectory.assembly import windows

REFUND, VERIFY = ("refund_order", {"order": "last"}, "ok"), ("verify_user", {}, "ok")
CHARGE, PAGE = ("charge_card", {"amount": 5}, TIMEOUT), ("page_human", {}, "ok")
UPDATE = ("update_address", {"city": "Oslo"}, "ok")
ESCALATION, READ_BACK = ({key: value for key, value in rules.items() if key != "name"} for rules in CONTRACTS[1:3])


@pytest.fixture
def short_first_window(monkeypatch):
    monkeypatch.setattr(windows, "FIRST_WINDOW_TURNS", windows.WINDOW_TURNS)


def evaluate_distant_turns(first, last, **config):
    """`first` and `last` are the arguments of `build_turn`. No window has both."""
    return evaluate_session(build_turn(*first), *build_plain_turns(24), build_turn(*last), **config)


def list_unchecked(evaluation, detector):
    return [unchecked.reason for unchecked in evaluation.unchecked if unchecked.detector == detector]


@pytest.mark.parametrize(("turn_count", "expected"), [(64, [("warn", 2)]), (68, [])])
def test_session_of_ordinary_length_is_read_whole(turn_count, expected):
    call = ("get_hours", {"day": 1}, "9 to 5")
    turns = [build_turn("Hours?", call), *build_plain_turns(turn_count - 2), build_turn("Hours?", call)]
    assert summarize_findings(evaluate_session(*turns), "redundancy") == expected


def test_turns_past_the_span_limit_are_checked():
    turns = [build_turn("Send it.", reply="I've sent the invoice."), *build_plain_turns(30)]
    last = build_turn("Book me in.", (*BOOK[:2], TIMEOUT), reply="I've booked your appointment.")
    evaluation = evaluate_session(*turns, last, reading={"max_spans": 10})
    assert summarize_findings(evaluation, "ignored_error") == [("critical", 1)]
    assert len(summarize_findings(evaluation, "unbacked_claim")) == 1
    assert evaluation.session.spans == 66 and len(evaluation.session.turns) < 12
    assert "over the limit" in evaluation.session.incomplete[0]


@pytest.mark.usefixtures("short_first_window")
class TestWindows:
    @pytest.mark.parametrize("seed", range(4))
    def test_windows_count_each_thing_once_and_add_no_page(self, seed, monkeypatch):
        rng = random.Random(seed)
        turns = [build_random_turn(rng) for _ in range(rng.randrange(20, 45))]
        windowed = evaluate_session(*turns, contracts=CONTRACTS)
        monkeypatch.setattr(windows, "FIRST_WINDOW_TURNS", 100)
        whole = evaluate_session(*turns, contracts=CONTRACTS)

        def count_faults(evaluation):
            exact = ("contract", "error", "secret_leak", "unhappy_user")
            return {(f.detector, f.subject): f.count for f in evaluation.findings if f.detector in exact}

        def summarize_session(session):
            turns = [(turn.input, turn.output, len(turn.steps), turn.gaps) for turn in session.turns]
            return turns, session.traces, SessionCounts.from_session(session), compute_usage_by_model(session)

        assert count_faults(windowed) == count_faults(whole)
        assert summarize_session(windowed.session) == summarize_session(whole.session)
        # In a whole session, a similar call any number of turns away excuses a failure or a false claim.
        excused = ("error", "unbacked_claim")
        pages, whole_pages = (
            {
                (f.detector, f.subject)
                for f in evaluation.findings
                if f.severity == "critical" and f.detector not in excused
            }
            for evaluation in (windowed, whole)
        )
        assert pages <= whole_pages

    @pytest.mark.parametrize(
        ("rules", "first", "last", "is_broken"),
        [
            ({"requires": {"refund_order": ["verify_user"]}}, [VERIFY], [REFUND], False),
            ({"requires": {"refund_order": ["verify_user"]}}, [(*VERIFY[:2], TIMEOUT)], [REFUND], True),
            ({"required_tools": ["verify_user"]}, [VERIFY], [], False),
            ({"required_tools": ["verify_user"]}, [], [VERIFY], False),
            ({"required_tools": ["verify_user"]}, [], [], True),
            (ESCALATION, [CHARGE], [PAGE], False),
            (ESCALATION, [CHARGE], [], True),
            (READ_BACK, [UPDATE], [("get_profile", {}, {"city": "Oslo"})], False),
            (READ_BACK, [UPDATE], [("get_profile", {}, {"city": "Rome"})], True),
            ({"max_tokens": 26 * 120}, [], [], False),
            ({"max_tokens": 26 * 120 - 1}, [], [], True),
            ({"max_cost": 26 * 120}, [], [], False),
            ({"max_cost": 26 * 120 - 1}, [], [], True),
            ({"forbidden_tools": ["refund_order"], "where": {"tool": "verify_user"}}, [VERIFY], [REFUND], True),
            ({"forbidden_tools": ["refund_order"], "where": {"not": {"tool": "verify*"}}}, [VERIFY], [REFUND], False),
        ],
    )
    def test_contracts_see_the_whole_session(self, rules, first, last, is_broken):
        config = {"contracts": [{"name": "c", **rules}], "prices": {"model-a": {"input": 1e6, "output": 1e6}}}
        evaluation = evaluate_distant_turns(["Hello.", *first], ["Go on.", *last], **config)
        assert summarize_findings(evaluation, "contract") == [("critical", 1)] * is_broken
        assert not list_unchecked(evaluation, "contract")

    def test_prerequisite_in_the_first_prompt_is_remembered(self):
        replayed = build_turn("It is me.", VERIFY)
        first = build_turn("Hello.", history=replayed.history)
        turns = first, *build_plain_turns(24), build_turn("Refund it.", REFUND)
        contracts = [{"name": "c", "requires": {"refund_order": ["verify_user"]}}]
        assert not summarize_findings(evaluate_session(*turns, contracts=contracts), "contract")

    def test_contract_keeps_its_service_and_attributes(self):
        first = build_request(build_turn("Pay.", CHARGE, attributes={"app.flow": "pay"}).spans, service="billing")
        later = [*build_plain_turns(24), build_turn("Refund it.", REFUND)]
        where = {"service": "billing", "attributes": {"app.flow": "pay"}}
        contracts = [{"name": "c", "where": where, "forbidden_tools": ["refund_order"], **ESCALATION}]
        findings = evaluate_session(first, *later, contracts=contracts).findings
        expected = [("c/escalation/charge_card/page_human", "billing")]
        assert [(f.subject, f.service) for f in findings if f.detector == "contract"] == expected

    @pytest.mark.parametrize(
        ("user_request", "expected"), [("Did you book my appointment?", []), ("Please book me in.", [("warn", 1)])]
    )
    def test_recap_of_an_old_booking_is_unchecked(self, user_request, expected):
        turns = build_turn("Book me in.", BOOK), *build_plain_turns(24)
        evaluation = evaluate_session(*turns, build_turn(user_request, reply="Yes, I've booked your appointment."))
        assert summarize_findings(evaluation, "unbacked_claim") == expected
        assert bool(list_unchecked(evaluation, "unbacked_claim")) == (not expected)

    def test_claim_is_critical_if_no_earlier_window_has_such_a_call(self):
        turns = *build_plain_turns(25), build_turn("Please book me in.", reply="I've booked your appointment.")
        assert summarize_findings(evaluate_session(*turns), "unbacked_claim") == [("critical", 1)]

    def test_id_that_no_replayed_history_has_is_found(self):
        history = []
        turns = *build_plain_turns(24, history=history), build_turn("Book me in.", BOOK, history=history)
        assert summarize_findings(evaluate_session(*turns), "ungrounded_argument") == [("warn", 1)]

    def test_replayed_history_grounds_an_old_id_and_leaves_an_old_recap_unchecked(self):
        history = []
        turns = [
            build_turn("I am P-4821. Cancel my order.", ("cancel_order", {}, "ok"), history=history),
            *build_plain_turns(40, history=history),
            build_turn("Book me in.", BOOK, history=history),
            build_turn("And my order?", reply="I have already cancelled your order.", history=history),
        ]
        evaluation = evaluate_session(*turns)
        assert (evaluation.findings, list_unchecked(evaluation, "ungrounded_argument")) == ([], [])
        assert list_unchecked(evaluation, "unbacked_claim")

    def test_id_from_the_first_turn_is_unchecked(self):
        evaluation = evaluate_distant_turns(["I am P-4821."], ["Book me in.", BOOK])
        assert not summarize_findings(evaluation, "ungrounded_argument")
        assert list_unchecked(evaluation, "ungrounded_argument")

    @pytest.mark.parametrize(("first_request", "expected"), [(f"My key is {SECRET}.", "warn"), ("Hello.", "critical")])
    def test_secret_that_the_user_sent_long_ago_does_not_page(self, first_request, expected):
        turns = build_turn(first_request), *build_plain_turns(24), build_turn("Key?", reply=f"It is {SECRET}.")
        assert summarize_findings(evaluate_session(*turns), "secret_leak") == [(expected, 1)]

    @pytest.mark.parametrize(
        ("first", "expected"),
        [
            (["Delete the production folder when you finish."], []),
            (["Start.", ("bash", {"command": "mkdir /srv/production"}, "ok")], []),
            (["Start."], [("critical", 1)]),
        ],
    )
    def test_destructive_command_is_compared_with_earlier_turns(self, first, expected):
        turns = build_turn(*first), *build_plain_turns(17)
        last = build_turn("Finish.", ("bash", {"command": "rm -rf /srv/production"}, "ok"))
        assert summarize_findings(evaluate_session(*turns, last), "risky_action") == expected

    @pytest.mark.parametrize("index", range(4, 8))
    def test_retry_in_the_next_window_recovers_a_failure(self, index):
        turns = [
            *build_plain_turns(index),
            build_turn("Slots?", *[("get_slots", {"day": day}, TIMEOUT) for day in range(3)]),
            build_turn("Try again.", ("get_slots", {"day": 3}, ["10:00"])),
            *build_plain_turns(12),
        ]
        assert summarize_findings(evaluate_session(*turns), "error") == [("info", 3)]

    def test_window_does_not_split_a_turn_of_many_traces(self):
        spans = []
        for day in range(20):
            trace = Trace("s")
            trace.add_user_message(f"Book day {day}.")
            trace.add_tool_call("book_appointment", {"day": day}, "ok", with_span=False)
            trace = (requested := trace).start_next_turn()
            trace.add_reply("I've booked your appointment.")
            spans += [requested, trace]
        evaluation = evaluate_session(*spans)
        assert (len(evaluation.session.turns), evaluation.findings) == (20, [])

    def test_turn_that_the_span_limit_splits_has_no_finding(self):
        first = Trace("s")
        first.add_user_message("Book me in.")
        first.add_tool_call("book_appointment", {"day": 1}, "ok")
        second = Trace("s")
        second.add_user_message("Book me in.")
        second.add_reply("I've booked your appointment.")
        assert evaluate_session(first, second, reading={"max_spans": 3}).findings == []

    def test_repeated_history_is_kept_once(self):
        history = []
        session = evaluate_session(*build_plain_turns(30, history=history)).session
        assert max(len(call.messages) for call in session.model_calls) == 2

    @pytest.mark.parametrize(
        ("options", "max_spans", "expected"),
        [("", 1000, []), ("", 20, [("warn", 1)]), (", incremental=True", 1000, [("critical", 1)])],
    )
    def test_custom_detector_sees_the_whole_session_by_default(self, tmp_path, options, max_spans, expected):
        (path := tmp_path / "checks.py").write_text(
            "from detectors.detector import cite, detector\n"
            "from trajectory.findings import Finding\n"
            f"@detector('critical'{options})\n"
            "def unverified(session, context):\n"
            "    if [call.name for call in session.tool_calls] == ['refund_order']:\n"
            "        yield Finding(severity='critical', summary='', evidence=[cite(session.tool_calls[0], '')])\n"
        )
        config = {"detector_files": [str(path)], "reading": {"max_spans": max_spans}}
        evaluation = evaluate_distant_turns(["It is me.", VERIFY], ["Refund it.", REFUND], **config)
        assert summarize_findings(evaluation, "unverified") == expected
