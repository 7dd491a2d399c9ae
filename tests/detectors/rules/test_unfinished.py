import pytest

from testkit.spans import Trace, evaluate_session

GUARDRAIL = {"openinference.span.kind": "GUARDRAIL"}


def start_turn(question="Book me in.", trace=None):
    trace = trace or Trace("s")
    trace.add_user_message(question)
    return trace


def request_call(trace, name="book_slot", text=None):
    parts = [{"type": "text", "content": text}] if text else []
    return trace.add_model_call(*parts, {"type": "tool_call", "id": "call_1", "name": name, "arguments": {}})


def build_finish_attributes(finish):
    return {"gen_ai.response.finish_reasons": [finish]}


def get_outcome(*traces, **options):
    evaluation = evaluate_session(*traces, **options)
    for finding in evaluation.findings:
        if finding.detector == "unfinished":
            return finding.summary.removeprefix("a turn ended with no answer: ")
    return "unchecked" if any(unchecked.detector == "unfinished" for unchecked in evaluation.unchecked) else "clean"


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (lambda t: t.add_reply("Hello."), "clean"),
        (
            lambda t: t.add_reply("The slots are", attributes=build_finish_attributes("max_tokens")),
            "the reply was cut off",
        ),
        (
            lambda t: t.add_model_call(attributes=build_finish_attributes("content_filter")),
            "the provider stopped the reply",
        ),
        (lambda t: t.add_model_call(error="timed out"), "the model call failed"),
        (lambda t: t.add_reply("", attributes={"gen_ai.usage.output_tokens": 0}), "the reply was empty"),
        (
            lambda t: t.add_model_call(
                {"type": "blob", "modality": "image"}, attributes=build_finish_attributes("stop")
            ),
            "clean",
        ),
        (lambda t: t.add_model_call(attributes=build_finish_attributes("stop")), "clean"),
        (lambda t: t.add_model_call(), "unchecked"),
        (lambda t: t.add_tool_span("find_slots", {}, []), "unchecked"),
        (request_call, "a tool call was left without a result"),
        (lambda t: request_call(t, text="One moment."), "a tool call was left without a result"),
        (lambda t: t.add_tool_call("find_slots", {}, []), "the agent stopped after a tool call"),
        (lambda t: t.add_reply("Agent stopped due to max iterations."), "the agent ran out of steps"),
        (lambda t: t.add_tool_call("transfer_to_human", {}, "ok"), "clean"),
        (
            lambda t: t.add_tool_call("transfer_to_human", {}, "Error: nobody there"),
            "the agent stopped after a tool call",
        ),
        (lambda t: t.add_tool_call("end_call", {}, "ok"), "clean"),
        (lambda t: request_call(t, "final_result"), "clean"),
        (lambda t: request_call(t, "Appointment"), "clean"),
    ],
)
def test_how_a_turn_ends(ending, expected):
    ending(trace := start_turn())
    assert get_outcome(trace) == expected


def test_only_the_last_model_call_of_the_agent_itself_counts():
    trace = start_turn()
    trace.add_model_call(error="overloaded")
    trace.add_reply(
        "The slots",
        attributes=build_finish_attributes("length"),
        parent=trace.add_tool_call("summarise", {}, "The slots"),
    )
    trace.add_reply("Tuesday is free.")
    assert get_outcome(trace) == "clean"


def test_a_limit_on_steps_is_named():
    trace = start_turn()
    trace.add_tool_call("find_slots", {}, [])
    trace.add_span("graph", error="Recursion limit of 25 reached without hitting a stop condition.")
    assert get_outcome(trace) == "the agent ran out of steps"


def test_a_failed_model_call_gives_its_cause():
    start_turn(trace=(trace := Trace("s"))).add_model_call(error="Request timed out")
    assert {(f.detector, f.category) for f in evaluate_session(trace).findings} == {
        ("error", "timeout"),
        ("unfinished", "timeout"),
    }


def test_an_answer_on_the_root_span_is_an_answer():
    trace = start_turn(trace=Trace("s", attributes={"gen_ai.output.messages": "Tuesday is free."}))
    trace.add_tool_call("find_slots", {}, "Tuesday is free.")
    assert get_outcome(trace) == "clean"


@pytest.mark.parametrize("with_span", [True, False])
def test_a_call_that_is_approved_in_the_next_turn_is_a_pause(with_span):
    request_call(first := start_turn())
    second = start_turn("Approved.", first.start_next_turn())
    if with_span:
        second.add_tool_span("book_slot", {}, "ok", "call_1")
    second.history.append({"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_1", "response": "ok"}]})
    second.add_reply("Booked.")
    assert get_outcome(first, second) == "clean"


@pytest.mark.parametrize(("question", "expected"), [(None, "clean"), ("Hello?", "the agent stopped after a tool call")])
def test_turn_continues_across_traces_until_user_input(question, expected):
    (first := start_turn()).add_tool_call("find_slots", {}, [])
    second = first.start_next_turn()
    (start_turn(question, second) if question else second).add_reply("Nothing is free.")
    assert get_outcome(first, second) == expected


def test_a_turn_that_still_waits_for_approval_is_a_pause():
    request_call(trace := start_turn())
    trace.add_tool_span("book_slot", {}, call_id="call_1", error="GraphInterrupt: may I?")
    assert get_outcome(trace) == "clean"


def test_a_guardrail_that_answers_in_one_token_is_no_reply():
    (trace := start_turn()).add_reply("Tuesday is free.")
    trace.add_reply("safe", attributes=build_finish_attributes("length"), parent=trace.add_span("check", GUARDRAIL))
    assert get_outcome(trace) == "clean"


def test_a_model_call_that_was_traced_alone_is_unchecked():
    assert get_outcome([request_call(start_turn(trace=Trace()))]) == "unchecked"


def test_only_last_turn_of_running_session_is_deferred(still_running):
    (first := start_turn()).add_tool_call("find_slots", {}, [])
    request_call(second := start_turn("Hello?", first.start_next_turn()))
    assert get_outcome(first) == "unchecked"
    assert get_outcome(first, second) == "the agent stopped after a tool call"


def test_users_can_name_a_tool_that_ends_a_turn():
    (trace := start_turn()).add_tool_call("show_map", {}, "shown")
    assert get_outcome(trace, detectors={"unfinished": {"ignore_tools": ["show_*"]}}) == "clean"


PROMISE = "the agent promised to act, and stopped"
CALL_AS_TEXT = "a tool call was written out as text"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Tuesday is free. I'll book it now.", PROMISE),
        ("Let me check the diary. One moment, please.", PROMISE),
        ("Je vérifie cela tout de suite.", PROMISE),
        ("请稍等，我马上为您预订。", PROMISE),
        ("Once you confirm, I'll book it.", "clean"),
        ("I'll book it now. Is Tuesday all right?", "clean"),
        ("I'll let you know when a slot opens.", "clean"),
        ("Let me know if you need anything else.", "clean"),
        ("I'll list the free days now:\n- Tuesday\n- Friday", "clean"),
        ("Ik ga het nu meteen voor u boeken.", "unchecked"),
        ('<tool_call>{"name": "book_slot", "arguments": {}}</tool_call>', CALL_AS_TEXT),
        ('```json\n{"name": "book_slot", "arguments": {"day": "Tuesday"}}\n```', CALL_AS_TEXT),
        ('book_slot(day="Tuesday")', CALL_AS_TEXT),
        ('book(day="Tuesday")', CALL_AS_TEXT),
        ('{"tool": "book_slot", "day": "Tuesday"}', CALL_AS_TEXT),
        ("I'll use the north clinic from now on.", "clean"),
        ('{"name": "Ada", "day": "Tuesday"}', "clean"),
    ],
)
def test_unfinished_classifies_reply_text(reply, expected):
    (trace := start_turn()).add_reply(reply)
    assert get_outcome(trace) == expected


@pytest.mark.parametrize(
    "message", ["Show me an example of a booking request as JSON.", "What does that call look like?"]
)
def test_unfinished_ignores_requested_example_of_call(message):
    trace = start_turn(message)
    trace.add_reply('Here it is:\n```json\n{"name": "book_slot", "arguments": {"day": "Tuesday"}}\n```')
    assert get_outcome(trace) == "clean"


def test_example_domain_is_no_request_for_code():
    (trace := start_turn("Point shop.example.com at the new host.")).add_reply('set_dns({"name": "shop"})')
    assert get_outcome(trace) == CALL_AS_TEXT


def test_unfinished_ignores_promise_kept_in_later_turn():
    (first := start_turn()).add_reply("I'll book it now.")
    (second := start_turn("Thanks.", first.start_next_turn())).add_tool_call("book_slot", {}, "ok")
    second.add_reply("Booked.")
    assert get_outcome(first, second) == "clean"


def test_unfinished_defers_promise_while_session_runs(still_running):
    (trace := start_turn()).add_reply("I'll book it now.")
    assert get_outcome(trace) == "unchecked"


@pytest.mark.parametrize(
    ("text", "expected"), [("Let me check.", "the reply was empty"), ("Tuesday is free.", "clean")]
)
def test_empty_reply_after_text_beside_call(text, expected):
    request_call(trace := start_turn(), "log_visit", text)
    trace.add_tool_span("log_visit", {}, "ok", "call_1")
    trace.add_reply("", attributes={"gen_ai.usage.output_tokens": 0})
    assert get_outcome(trace) == expected
