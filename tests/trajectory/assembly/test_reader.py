"""How spans become calls, turns, tokens and failures."""

import json

import pytest

from storage.trace_parts import MAX_PARTS
from testkit.spans import TICK, Trace, evaluate_session, evaluate_sessions, summarize_findings, to_key_values
from tests.support.reading import add_duplicate, add_result, build_requests, list_calls, list_turns, read_session
from trajectory.assembly.prompts import find_user_message
from trajectory.model import ModelCall
from trajectory.values import UnreadableText

DAY = {"day": "Tuesday"}
NO_OUTPUT = {"gen_ai.output.messages": None}


def split_into_traces(trace, session=None):
    """Model client instrumentation emits one trace per span if the application opens no span."""
    for index, span in enumerate(trace.children, 1):
        span.trace_id, span.parent_span_id = index.to_bytes(16), b""
        span.attributes.extend(to_key_values({"session.id": session}))
    return trace.children


# Duplicates


@pytest.mark.parametrize("with_ids", [True, False])
def test_stacked_span_processors_cause_no_retry_loop(with_ids):
    trace = Trace("s")
    span = trace.add_tool_span("find", DAY, "none", "c1" if with_ids else None, error="down")
    for index in range(1, 15):
        add_duplicate(trace, span, index)
    evaluation = evaluate_session(trace)
    assert len(evaluation.session.tool_calls) == 1
    assert (summarize_findings(evaluation, "error"), summarize_findings(evaluation, "retry_loop")) == (
        [("warn", 1)],
        [],
    )


def test_sequential_calls_overlapping_by_clock_rounding_are_kept():
    trace = Trace("s")
    spans = [trace.add_tool_span("find", DAY, "none") for _ in range(3)]
    for index, span in enumerate(spans):
        span.start_time_unix_nano = spans[0].start_time_unix_nano + index * 10**6
        span.end_time_unix_nano = span.start_time_unix_nano + 1_600_000
    assert summarize_findings(evaluate_session(trace), "retry_loop") == [("warn", 3)]


def test_parallel_calls_with_distinct_ids_are_not_duplicates():
    trace = Trace("s")
    first, second = trace.add_tool_span("find", DAY, call_id="c1"), trace.add_tool_span("find", DAY, call_id="c2")
    first.end_time_unix_nano = second.end_time_unix_nano
    assert len(read_session(trace).tool_calls) == 2


def test_reused_call_ids_are_paired_in_order():
    trace = Trace("s")
    for result in ("first", "second"):
        trace.add_model_call(*build_requests(("0", "find", DAY)))
        trace.add_tool_span("find", DAY, call_id="0")
        add_result(trace, "0", result)
    trace.add_reply("Done.")
    assert list_calls(read_session(trace)) == [("find", DAY, "first", False), ("find", DAY, "second", False)]


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("error", [None, "overloaded"])
def test_duplicate_model_calls_count_once(nested, error):
    trace = Trace("s")
    span = trace.add_reply("Hello", error=error)
    add_duplicate(trace, span, parent=span if nested else None).start_time_unix_nano += 1
    session = read_session(trace)
    assert (len(session.model_calls), session.input_tokens, len(session.failures)) == (1, 100, bool(error))


@pytest.mark.parametrize(("user_text", "count"), [("Hi", 1), ("Good morning", 2)])
def test_duplicate_model_calls_may_differ_in_serialisation(user_text, count):
    trace = Trace("s")
    trace.add_user_message("Hi")
    first = trace.add_reply("Hello")
    recorded = {"input.value": json.dumps([{"role": "user", "content": user_text}]), "output.value": "Hello"}
    first.end_time_unix_nano = trace.add_span("llm", {"openinference.span.kind": "LLM"} | recorded).end_time_unix_nano
    assert len(read_session(trace).model_calls) == count


@pytest.mark.parametrize(("other_id", "overlaps", "count"), [("r1", True, 1), ("r2", True, 2), ("r1", False, 2)])
def test_span_without_content_is_merged_by_response_id(other_id, overlaps, count):
    trace = Trace("s")
    first = trace.add_reply("Hello", attributes={"gen_ai.response.id": "r1"})
    second = trace.add_span("chat", {"gen_ai.operation.name": "chat", "gen_ai.response.id": other_id})
    if overlaps:
        first.end_time_unix_nano = second.end_time_unix_nano
    assert len(read_session(trace).model_calls) == count


def test_interleaved_streams_are_paired_with_their_replies():
    trace = Trace("s")
    for user_text in ("Hi", "Bye"):
        trace.history = [{"role": "user", "content": user_text}]
        trace.add_model_call(attributes={"gen_ai.usage.input_tokens": None, "gen_ai.usage.output_tokens": None})
    for user_text, reply_text in (("Bye", "Goodbye"), ("Hi", "Hello")):
        trace.history = [{"role": "user", "content": user_text}]
        instant = trace.add_reply(reply_text)
        instant.end_time_unix_nano = instant.start_time_unix_nano
    exchanges = [(find_user_message(call), call.reply.text) for call in read_session(trace).model_calls]
    assert exchanges == [("Hi", "Hello"), ("Bye", "Goodbye")]


def test_wrapper_model_call_is_merged_into_inner_call():
    trace = Trace("s")
    trace.add_user_message("Hi")
    outer = trace.add_reply("Hello")
    trace.add_span("chat", {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 90}, parent=outer)
    trace.add_tool_span("find", parent=outer, error="down")
    outer.status.code = 2
    session = read_session(trace)
    assert [(call.reply.text, call.failed) for call in session.model_calls] == [("Hello", False)]
    assert (session.input_tokens, len(session.failures)) == (90, 1)


def test_recursive_tool_call_is_two_calls():
    trace = Trace("s")
    trace.add_tool_span("walk", {"depth": 1}, parent=trace.add_tool_span("walk", {"depth": 0}))
    outer, inner = read_session(trace).tool_calls
    assert inner.within is outer


def test_agent_tokens_count_only_without_child_tokens():
    trace = Trace("s", attributes={"gen_ai.usage.input_tokens": 500})
    trace.add_reply("Hello", attributes={"gen_ai.usage.input_tokens": None, "gen_ai.usage.output_tokens": None})
    assert read_session(trace).input_tokens == 500
    trace.add_reply("Again")
    assert read_session(trace).input_tokens == 100


# Unknown values


def test_calls_without_arguments_are_not_equal():
    trace = Trace("s")
    for _ in range(3):
        trace.add_tool_span("find")
    evaluation = evaluate_session(trace)
    assert (len(evaluation.session.tool_calls), summarize_findings(evaluation, "retry_loop")) == (3, [])
    assert "retry_loop" in [unchecked.detector for unchecked in evaluation.unchecked]


def test_truncated_arguments_are_not_equal():
    trace = Trace("s")
    for _ in range(3):
        trace.add_tool_span("write", json.dumps({"text": "x" * 2000})[:1028])
    evaluation = evaluate_session(trace)
    assert [type(call.arguments) for call in evaluation.session.tool_calls] == [UnreadableText] * 3
    assert summarize_findings(evaluation, "retry_loop") == []


def test_changing_results_are_not_retry_loop():
    trace = Trace("s")
    for done in (10, 50, 100):
        trace.add_tool_call("poll", {"job": 1}, {"done": done}, with_span=False)
    trace.add_reply("Finished.")
    assert summarize_findings(evaluate_session(trace), "retry_loop") == []


@pytest.mark.parametrize("recorded", [None, '{"day": "Tue', "Tuesday", {"args": ["Tuesday"], "kwargs": {}}])
def test_missing_span_arguments_are_taken_from_request(recorded):
    trace = Trace("s")
    trace.add_model_call(*build_requests(("c1", "find", DAY)))
    trace.add_tool_span("find", recorded, "none")
    assert list_calls(read_session(trace)) == [("find", DAY, "none", False)]


def test_input_without_tool_result_is_treated_as_partial():
    trace = Trace("s")
    trace.add_user_message("Any slots?")
    trace.add_tool_call("find", DAY, "none")
    del trace.history[1:]
    trace.add_reply("No.")
    session = read_session(trace)
    assert (session.model_calls[1].prompt, list_turns(session)) == (None, [("Any slots?", "No.")])


# Requests and results


def test_calls_without_span_are_read_once_from_messages():
    first = Trace("s")
    first.add_user_message("Any slots?")
    first.add_tool_call("find", DAY, {"slots": 2}, with_span=False)
    first.add_reply("Two.")
    second = first.start_next_turn()
    second.add_user_message("Book one.")
    second.add_tool_call("book", DAY, {"error": "taken"}, with_span=False)
    second.add_reply("Sorry.")
    session = read_session(second, first)
    assert list_calls(session) == [("find", DAY, {"slots": 2}, False), ("book", DAY, {"error": "taken"}, True)]
    assert list_turns(session) == [("Any slots?", "Two."), ("Book one.", "Sorry.")]


def test_results_without_ids_are_paired_in_order():
    trace = Trace("s")
    trace.add_model_call(*build_requests((None, "find", {"day": 1}), (None, "find", {"day": 2})))
    add_result(trace, None, "one")
    add_result(trace, None, "two")
    trace.add_reply("Done.")
    assert [call.result for call in read_session(trace).tool_calls] == ["one", "two"]


def test_results_may_alternate_with_requests():
    trace = Trace("s")
    requests = build_requests(("c1", "find", {"day": 1}), ("c2", "find", {"day": 2}))
    trace.add_model_call(*requests)
    trace.history.pop()
    for part in requests:
        trace.history.append({"role": "assistant", "parts": [part]})
        add_result(trace, part["id"], part["id"])
    trace.add_reply("Done.")
    assert [call.result for call in read_session(trace).tool_calls] == ["c1", "c2"]


def test_request_without_result_did_not_run():
    trace = Trace("s")
    trace.add_model_call(*build_requests(("c1", "book", DAY)))
    assert [call.ran for call in read_session(trace).tool_calls] == [False]


@pytest.mark.parametrize(("result", "flags"), [("taken", {"is_error": True}), ("Error: taken", {})])
@pytest.mark.parametrize("in_span", [None, "taken"])
def test_failure_is_read_from_later_message(result, flags, in_span):
    trace = Trace("s")
    trace.add_model_call(*build_requests(("c1", "book", DAY)))
    trace.add_tool_span("book", DAY, in_span, "c1")
    add_result(trace, "c1", result, **flags)
    trace.add_tool_call("sms", {}, "sent")
    trace.add_reply("Booked.")
    session = read_session(trace)
    assert [call.failed for call in session.tool_calls] == [True, False]
    assert [failure.tool_call for failure in session.failures] == session.tool_calls[:1]


def test_rejected_call_and_step_error_are_one_failure():
    trace = Trace("s")
    step = trace.add_span("Step 1", error="Unknown tool bok")
    trace.add_model_call(*build_requests(("c1", "bok", DAY)), parent=step)
    add_result(trace, "c1", "Error:\nUnknown tool bok\nNow let's retry.")
    trace.add_reply("Sorry.")
    session = read_session(trace)
    assert [failure.tool_call for failure in session.failures] == session.tool_calls


def test_mcp_error_flag_fails_call():
    trace = Trace("s")
    trace.add_tool_span("book", DAY, {"content": [{"type": "text", "text": "taken"}], "isError": True})
    assert list_calls(read_session(trace)) == [("book", DAY, "taken", True)]


def test_missing_output_is_read_from_next_input():
    first = Trace("s")
    first.add_user_message("Any slots?")
    first.add_model_call(*build_requests(("c1", "find", DAY)), attributes=NO_OUTPUT)
    add_result(first, "c1", {"slots": 2})
    first.add_reply("Two.", attributes=NO_OUTPUT)
    second = first.start_next_turn()
    second.add_user_message("Thanks.")
    second.add_reply("Welcome.", attributes=NO_OUTPUT)
    session = read_session(first, second)
    assert list_calls(session) == [("find", DAY, {"slots": 2}, False)]
    assert list_turns(session) == [("Any slots?", "Two."), ("Thanks.", None)]


@pytest.mark.parametrize(("tool", "config"), [("final_answer", {}), ("say", {"reading": {"answer_tools": ["say"]}})])
@pytest.mark.parametrize("with_span", [True, False])
def test_answer_tool_call_is_reply(tool, config, with_span):
    trace = Trace("s")
    trace.add_tool_call(tool, {"answer": "Booked."}, "Booked.", with_span)
    session = read_session(trace, **config)
    assert (session.tool_calls, list_turns(session)) == ([], [(None, "Booked.")])


def test_model_call_stores_only_new_input():
    trace = Trace("s")
    trace.add_user_message("Any slots?")
    trace.add_tool_call("find", DAY, "none")
    trace.add_reply("No.")
    first, second = read_session(trace).model_calls
    assert second.extends is first
    assert [message.role for message in second.messages] == ["assistant", "tool"]
    assert find_user_message(second) == "Any slots?"


# Turns


def add_two_turns(trace, parent=None):
    for user_text, reply_text in (("Hi", "Hello"), ("Bye", "Goodbye")):
        trace.add_user_message(user_text)
        trace.add_tool_call("note", {"said": user_text}, "ok", parent=parent)
        trace.add_reply(reply_text, parent=parent)
    return [("Hi", "Hello"), ("Bye", "Goodbye")]


def test_turns_are_split_in_trace_without_root():
    trace = Trace()
    expected = add_two_turns(trace)
    assert list_turns(read_session(trace.children)) == expected


def test_turns_are_split_under_application_root():
    trace = Trace("s", attributes={"gen_ai.operation.name": None})
    expected = add_two_turns(trace)
    assert list_turns(read_session(trace)) == expected


def test_each_agent_run_under_remote_parent_is_turn():
    first = Trace("s", attributes={"input": "Hi", "output": "Hello"})
    first.add_tool_span("note")
    second = Trace("s", attributes={"input": "Bye", "output": "Goodbye"})
    second.add_tool_span("note")
    for span in second.spans:
        span.trace_id = first.id
    first.root.parent_span_id = second.root.parent_span_id = b"remote!!"
    assert list_turns(read_session(first, second)) == [("Hi", "Hello"), ("Bye", "Goodbye")]


def test_framework_message_within_agent_run_starts_no_turn():
    trace = Trace("s")
    add_two_turns(trace)
    assert list_turns(read_session(trace)) == [("Hi", "Goodbye")]


@pytest.mark.parametrize("kind", ["TOOL", "GUARDRAIL"])
def test_nested_model_call_is_not_turn_output(kind):
    trace = Trace("s")
    trace.add_user_message("Hi")
    trace.add_reply("Hello")
    trace.history = []
    trace.add_user_message("Is this polite?")
    trace.add_reply("Yes", parent=trace.add_span("check", {"openinference.span.kind": kind}))
    assert list_turns(read_session(trace)) == [("Hi", "Hello")]


def test_earlier_reply_in_root_state_is_not_turn_output():
    state = [{"type": "ai", "content": "Hello"}, {"type": "human", "content": "Book it"}]
    trace = Trace("s", attributes={"input": json.dumps({"messages": state}), "output": json.dumps({"messages": state})})
    trace.add_tool_span("book")
    assert list_turns(read_session(trace)) == [("Book it", None)]


@pytest.mark.parametrize("text_parts", [[], [{"type": "text", "content": "One moment."}]])
def test_pause_and_resumption_are_one_turn(text_parts):
    first = Trace("s")
    first.add_user_message("Book it")
    first.add_model_call(*text_parts, *build_requests(("c1", "book", DAY)))
    first.add_tool_span("book", DAY, call_id="c1", attributes={"error.type": "GraphInterrupt"})
    paused = evaluate_session(first)
    assert ([turn.paused for turn in paused.session.turns], summarize_findings(paused, "unfinished")) == ([True], [])
    second = first.start_next_turn()
    second.add_tool_span("book", DAY, "ok", "c1")
    add_result(second, "c1", "ok")
    second.add_reply("Booked.")
    session = read_session(first, second)
    assert (list_turns(session), list_calls(session)) == ([("Book it", "Booked.")], [("book", DAY, "ok", False)])
    assert not (session.turns[0].paused or session.failures)


def test_single_span_traces_are_grouped_into_turns():
    trace = Trace()
    expected = add_two_turns(trace)
    session = read_session(split_into_traces(trace, "s"))
    assert (list_turns(session), len(session.tool_calls)) == (expected, 2)


def test_message_repeated_after_crash_starts_new_turn():
    first, second = Trace("s"), Trace("s")
    for trace in (first, second):
        trace.add_user_message("Book it")
        trace.add_model_call(*build_requests(("c1", "book", DAY)))
    assert len(read_session(first, second).turns) == 2


def test_single_model_call_yields_tool_calls_from_input():
    trace = Trace()
    trace.add_user_message("Any slots?")
    trace.add_tool_call("find", DAY, {"slots": 2}, with_span=False)
    trace.add_reply("Two.")
    trace.add_user_message("Book one.")
    trace.add_tool_call("book", DAY, {"error": "taken"}, with_span=False)
    trace.add_reply("Booked.")
    *_, intermediate, last = (evaluation.session for evaluation in evaluate_sessions(split_into_traces(trace)).values())
    assert (list_calls(last), list_turns(last)) == (
        [("book", DAY, {"error": "taken"}, True)],
        [("Book one.", "Booked.")],
    )
    assert (len(last.failures), last.incomplete) == (1, [])
    assert "is elsewhere" in intermediate.incomplete[0]


# The tree


@pytest.mark.parametrize("length", [1, 3])
def test_parent_cycle_is_broken_inside_cycle(length):
    trace = Trace("s")
    child = trace.add_tool_span("child")
    leaf = trace.add_tool_span("leaf", parent=child)
    cycle = [trace.add_tool_span(f"cycle{index}") for index in range(length)]
    for index, span in enumerate(cycle):
        span.parent_span_id = cycle[index - 1].span_id
    child.parent_span_id = cycle[0].span_id
    by_id = {call.span_id: call for call in read_session(trace).tool_calls}
    assert len(by_id) == length + 2
    assert by_id[leaf.span_id.hex()].within.within.name == "cycle0"


def test_steps_are_sorted_by_start_in_any_arrival_order():
    trace = Trace("s")
    trace.add_tool_call("find", DAY, "none")
    trace.add_reply("No.")
    session = read_session(*([span] for span in reversed(trace.spans)))
    assert [type(step) is ModelCall for step in session.turns[0].steps] == [True, False, True]
    assert session.end - session.start > 5 * TICK


def test_spans_over_limit_are_reported():
    trace = Trace("s")
    for _ in range(MAX_PARTS):
        trace.add_tool_span("find")
    session = read_session(trace, reading={"max_spans": 1})
    assert session.spans == MAX_PARTS and "some spans over the limit of a session were not read" in session.incomplete
