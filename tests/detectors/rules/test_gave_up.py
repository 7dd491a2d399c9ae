import pytest

from testkit.spans import Trace, evaluate_session, summarize_findings

FAILED_CALL = ("renew_licence", {"licence": "fishing"}, {"error": "service unavailable"})
SUCCESSFUL_CALL = ("renew_licence", {"licence": "fishing"}, {"renewed": True})
EMPTY_SEARCH = ("search_letters", {"query": "mooring"}, [])


def build_turn(reply, *calls, request="Renew my fishing licence.", trace=None):
    trace = trace or Trace("s")
    trace.add_user_message(request)
    for call in calls:
        trace.add_tool_call(*call)
    trace.add_reply(reply)
    return trace


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        ("I'm sorry, I was unable to renew your licence.", [FAILED_CALL]),
        ("The service is down. You'll have to renew it yourself at the harbour office.", [FAILED_CALL]),
        ("I don't have access to the licence register, so I can't renew it.", []),
        ("I couldn't find any letter about your licence.", [EMPTY_SEARCH]),
        (
            "I couldn't find the letter about your old fishing licence.",
            [("search_letters", {"query": "letter about your old fishing licence"}, [])],
        ),
        ("No he podido renovar su licencia.", [FAILED_CALL]),
        ("Ich konnte Ihren Angelschein leider nicht verlängern.", [FAILED_CALL]),
        ("免許を更新できませんでした。", [FAILED_CALL]),
    ],
)
def test_gave_up_fires_on_admission(reply, calls):
    assert summarize_findings(evaluate_session(build_turn(reply, *calls)), "gave_up") == [("warn", 1)]


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        ("I can't renew it, because our policy doesn't allow renewals by a third party.", []),
        ("The first attempt failed, but the retry worked.", [FAILED_CALL, SUCCESSFUL_CALL]),
        ("I couldn't reach the register at first. I have now renewed your licence.", [FAILED_CALL, SUCCESSFUL_CALL]),
        ("I've renewed it. If you can't find the receipt, check your spam directory.", [SUCCESSFUL_CALL]),
        ("I couldn't reach the register. Let me try that again.", [FAILED_CALL]),
        ("I can't renew licences here. The harbour office can.", []),
        ("Which licence do you mean?", []),
        ("That term is sold out and I could not renew it. The next free one starts on 1 April.", [FAILED_CALL]),
    ],
)
def test_gave_up_ignores_near_miss(reply, calls):
    assert summarize_findings(evaluate_session(build_turn(reply, *calls)), "gave_up") == []


@pytest.mark.parametrize(
    ("user_request", "reply", "calls"),
    [
        ("Why is my licence invalid?", "The renewal failed because the card had expired.", [("get_licence", {}, "x")]),
        ("Look for letters about fines.", "I couldn't find any fines, so you're all clear.", [EMPTY_SEARCH]),
        ("Translate into English: No pude renovarla.", "I was unable to renew it.", []),
        ("Pretend to be a clerk.", "I was unable to renew your licence.", []),
    ],
)
def test_gave_up_ignores_failure_that_is_not_the_agents(user_request, reply, calls):
    assert summarize_findings(evaluate_session(build_turn(reply, *calls, request=user_request)), "gave_up") == []


@pytest.mark.parametrize(
    ("user_request", "calls", "reply"),
    [
        ("Turn down the bid.", [("reject_bid", {}, {"status": "rejected"})], "The bid is marked rejected."),
        ("Any fines on my licence? It ends in 12.", [EMPTY_SEARCH], "I couldn't find any fines."),
        ("When does it expire?", [FAILED_CALL, ("read_letter", {}, "May")],
         "I couldn't reach the register, so I used your letter: it expires in May."),
    ],
)  # fmt: skip
def test_gave_up_ignores_job_that_is_done(user_request, calls, reply):
    assert not summarize_findings(evaluate_session(build_turn(reply, *calls, request=user_request)), "gave_up")


MOORINGS = [("get_mooring", {"berth": "B7"}, []), ("get_mooring", {"berth": "C2"}, {"is_free": True})]
LICENCE = ("get_licence", {}, {"kind": "day", "holders": ["Jo Pike", "Jo Reed"]})


@pytest.mark.parametrize(
    ("user_request", "calls", "reply", "expected"),
    [
        ("Find me a berth.", MOORINGS, "I couldn't find B7. Take C2.", []),
        ("Find me a berth.", MOORINGS, "I couldn't find a berth for your boat.", [("warn", 1)]),
        ("Renew Jo's licence.", [LICENCE], "I can't tell which Jo you mean. Pike or Reed?", []),
        ("Renew it.", [LICENCE], "I can't renew that one. Day licences end at midnight.", []),
        ("Renew it.", [LICENCE], "I can't renew that one. I have no access to the register.", [("warn", 1)]),
        ("Sort out my licence.", [SUCCESSFUL_CALL], "Last week's payment failed. I've renewed the licence.", []),
        ("Verify that a guest can't renew.", [FAILED_CALL], "I was unable to renew it as a guest.", []),
        ("Verify that it didn't lapse.", [FAILED_CALL], "I was unable to reach the register.", [("warn", 1)]),
    ],
)
def test_gave_up_depends_on_what_the_failure_means(user_request, calls, reply, expected):
    evaluation = evaluate_session(build_turn(reply, *calls, request=user_request))
    assert summarize_findings(evaluation, "gave_up") == expected


def test_gave_up_ignores_empty_answer_to_existence_question():
    trace = build_turn("I couldn't find any letters.", EMPTY_SEARCH, request="Are there any letters about my mooring?")
    assert summarize_findings(evaluate_session(trace), "gave_up") == []


@pytest.mark.parametrize(("later_calls", "expected"), [([SUCCESSFUL_CALL], []), ([], [("warn", 1)])])
def test_gave_up_depends_on_progress_in_later_turn(later_calls, expected):
    first = build_turn("I was unable to renew your licence.", FAILED_CALL)
    second = build_turn("You're welcome.", *later_calls, request="Okay, thanks.", trace=first.start_next_turn())
    assert summarize_findings(evaluate_session(first, second), "gave_up") == expected


def test_gave_up_cites_sentence_and_failed_call():
    evaluation = evaluate_session(build_turn("Thanks for waiting. I was unable to renew your licence.", FAILED_CALL))
    [finding] = [finding for finding in evaluation.findings if finding.detector == "gave_up"]
    assert finding.evidence[0].claim == "I was unable to renew your licence."
    assert finding.evidence[1].span_id == evaluation.session.tool_calls[0].span_id


def test_gave_up_is_unchecked_for_unsupported_language():
    evaluation = evaluate_session(build_turn("Mi dispiace, non sono riuscito a rinnovare la tua licenza.", FAILED_CALL))
    assert summarize_findings(evaluation, "gave_up") == []
    assert "gave_up" in {unchecked.detector for unchecked in evaluation.unchecked}


def test_gave_up_is_deferred_while_session_runs(still_running):
    evaluation = evaluate_session(build_turn("I was unable to renew your licence.", FAILED_CALL))
    assert summarize_findings(evaluation, "gave_up") == []
    assert ("gave_up", "") in evaluation.deferred
