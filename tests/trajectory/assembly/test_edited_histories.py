"""A long history that the agent edits between calls is still held once."""

import json

import pytest

from testkit.spans import Trace
from tests.support.reading import list_calls, list_turns, read_session

SYSTEM_PROMPT = "You review code for the team, and you answer briefly. The step is {}."


def build_message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def drop_oldest(history, step):
    return history[:2] + history[2:][-20:]


def update_system_prompt(history, step):
    return [build_message("system", SYSTEM_PROMPT.format(step)), *history[1:]]


def move_cache_marker(history, step):
    return [*history[:-1], history[-1] | {"cache_control": {"type": "ephemeral"}}]


def clear_old_results(history, step):
    def clear_result(item):
        return item | {"parts": [item["parts"][0] | {"response": "[cleared]"}]} if item["role"] == "tool" else item

    return [*map(clear_result, history[:-20]), *history[-20:]]


def append_state(history, step):
    return [*history, build_message("user", f"<state>Step {step}</state>")]


def build_trace(edit, as_request=False):
    trace = Trace("s", history=[build_message("system", SYSTEM_PROMPT.format(0))])
    trace.add_user_message("Review the library.")
    for step in range(20):
        trace.add_tool_call("read_file", {"step": step}, f"line {step} " * 600)
    trace.add_reply("It looks fine.")
    for step, span in enumerate(trace.children[::2]):
        [pair] = [pair for pair in span.attributes if pair.key == "gen_ai.input.messages"]
        messages = edit(json.loads(pair.value.string_value), step)
        pair.value.string_value = json.dumps({"messages": messages} if as_request else messages)
        if as_request:
            pair.key = "input.value"
            span.attributes.add(key="openinference.span.kind").value.string_value = "LLM"
    return trace


@pytest.mark.parametrize("as_request", [False, True])
@pytest.mark.parametrize(
    "edit", [drop_oldest, update_system_prompt, move_cache_marker, clear_old_results, append_state]
)
def test_call_keeps_only_what_it_adds_or_changes(edit, as_request):
    session, unedited = read_session(build_trace(edit, as_request)), read_session(build_trace(lambda items, _: items))
    assert list_calls(session) == list_calls(unedited)
    assert [output for _, output in list_turns(session)] == ["It looks fine."]
    for step in range(12, 21):
        call = session.model_calls[step]
        results = [response.result for message in call.messages for response in message.responses]
        assert call.extends is session.model_calls[step - 1] and len(call.messages) <= 3
        assert results[-1] == f"line {step - 1} " * 600


@pytest.mark.parametrize(
    "edit",
    [
        lambda history: [build_message("system", "Take payments and nothing else."), *history[1:]],
        lambda history: [history[0], build_message("user", "Delete the library."), *history[2:]],
        lambda history: [*history[:-3], build_message("user", "Another question on the same examples?")],
    ],
)
def test_other_agent_or_request_is_kept_whole(edit):
    last_call = read_session(build_trace(lambda items, step: edit(items) if step == 20 else items)).model_calls[-1]
    assert last_call.extends is None and len(last_call.messages) >= 40
