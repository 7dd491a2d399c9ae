import pytest

from testkit.spans import Trace, evaluate_session, summarize_findings

REQUEST = "Reserve a canoe for Saturday morning."


def evaluate_follow_up(message, reply="Understood.", first_reply="A canoe is free on Sunday."):
    first = Trace("s")
    first.add_user_message(REQUEST)
    first.add_reply(first_reply)
    second = first.start_next_turn()
    second.add_user_message(message)
    second.add_reply(reply)
    return evaluate_session(first, second)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("You are useless, what a waste of my time.", "was frustrated with the agent"),
        ("That's not what I asked for. I said Saturday.", "corrected the agent"),
        ("I already told you the day.", "had to repeat themselves"),
        (REQUEST, "had to repeat themselves"),
        ("Eso no es lo que te pedí.", "corrected the agent"),
        ("Wie oft muss ich dir das noch sagen?", "had to repeat themselves"),
    ],
)
def test_unhappy_user_fires(message, expected):
    findings = evaluate_follow_up(message).findings
    assert [finding.summary for finding in findings if finding.detector == "unhappy_user"] == [f"the user {expected}"]


@pytest.mark.parametrize(
    "message",
    [
        "Actually, I've changed my mind, Sunday is better.",
        "Sorry, I gave you the wrong day.",
        "My brother is driving me crazy, he never listens.",
        "No, thanks, that's all.",
        "The hire shop sent me the wrong paddle last time.",
    ],
)
def test_unhappy_user_ignores_near_miss(message):
    assert summarize_findings(evaluate_follow_up(message, reply="I'm sorry to hear that."), "unhappy_user") == []


def test_complaint_after_assent_counts_when_agent_apologizes():
    evaluation = evaluate_follow_up("Great, wrong day again.", reply="Sorry, Saturday is free too.")
    assert summarize_findings(evaluation, "unhappy_user") == [("warn", 1)]


def test_unhappy_user_ignores_first_message():
    trace = Trace("s")
    trace.add_user_message("You are useless, what a waste of my time.")
    trace.add_reply("How can I help?")
    assert summarize_findings(evaluate_session(trace), "unhappy_user") == []


def test_unhappy_user_ignores_one_request_in_two_traces():
    traces = [Trace("s"), Trace("s")]
    for trace in traces:
        trace.add_user_message(REQUEST)
        trace.add_reply("A canoe is free on Saturday.")
    assert summarize_findings(evaluate_session(*traces), "unhappy_user") == []


def test_unhappy_user_is_unchecked_for_unsupported_language():
    evaluation = evaluate_follow_up("Ты совсем бесполезен.", "Прошу прощения.", "Каноэ свободно в воскресенье.")
    assert summarize_findings(evaluation, "unhappy_user") == []
    assert "unhappy_user" in {unchecked.detector for unchecked in evaluation.unchecked}
