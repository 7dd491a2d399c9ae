"""No input breaks the reader, and its function grows no faster than its input."""

import json
import random
import re
import sys
from pathlib import Path

import msgspec
import pytest

import trajectory
from detectors.actions import Actions
from detectors.analysis.tool_catalog import build_tool_catalog
from detectors.detector import Context
from detectors.engine import Engine
from detectors.settings import DetectionSettings
from sidelong.cli.session_formatter import SessionFormatter
from sidelong.session_json import serialize_session
from sidelong.session_rows import SessionRows
from sidelong_common.validation import convert_settings
from testkit.spans import Trace as Spans
from testkit.spans import build_log_record, build_logs_request, build_request, to_key_values
from trajectory.assembly.reader import Trace, read_session
from trajectory.dialects import DIALECTS
from trajectory.otlp.schema import unpack_request

CUSTOM_NAMES = {
    "tool_calls": [{"name": "app.tool", "arguments": "input", "result": "output->content", "error": "response"}],
    "model_calls": [{"model": "app.model", "input": "input", "output": "output", "input_tokens": "response"}],
    "agent_attributes": ["metadata->name"],
}
SETTINGS = convert_settings(
    {"reading": CUSTOM_NAMES, "contracts": [{"name": "c", "forbidden_tools": ["find_*"]}]}, DetectionSettings
)
ENGINE = Engine(SETTINGS, None)

# The readers' own strings, so that random input gets into every branch, and into those added later.
SOURCE = "".join(path.read_text() for path in sorted(Path(trajectory.__file__).parent.rglob("*.py")))
STRINGS = sorted(set(re.findall(r'"([\w.\- :()]{1,60})"', SOURCE)))
WORDS = [text for text in STRINGS if "." not in text]
ATTRIBUTES = [text for text in STRINGS if "." in text and text[-1] != "."]
MESSAGE_KEYS = (
    "role parts content type id name arguments tool_calls function message kwargs messages output text".split()
)
KINDS = "user assistant tool text tool_call tool_result function_call tool_call_response".split()
INDEXED = ["llm.input_messages.", "llm.output_messages.", "llm.tools.", "gen_ai.prompt.", "retrieval.documents."]
CONTENT = [
    *(key for key in ATTRIBUTES if re.search("messages|input|output|prompt|result|arg|tools|defin|doc", key, re.I)),
    *(f"gcp.vertex.agent.{name}" for name in ("llm_request", "llm_response", "tool_call_args", "tool_response")),
    *("input", "output", "events", "raw_input", "response", "request_data", "metadata"),
]
MARKERS = {
    "gen_ai.operation.name": ["chat", "chat", "execute_tool", "invoke_agent", "retrieval"],
    "openinference.span.kind": ["LLM", "TOOL", "AGENT", "RETRIEVER"],
    "mlflow.spanType": ['"LLM"', '"TOOL"', '"RETRIEVER"'],
    "langfuse.observation.type": ["generation", "tool"],
    "traceloop.span.kind": ["tool", "agent"],
    "ai.operationId": ["ai.toolCall", "ai.streamText.doStream"],
    "logfire.msg_template": ["Function: x", "Responses API with x", "x"],
    "mastra.span.type": ["model_step"],
    "gcp.vertex.agent.event_id": ["e"],
    "mcp.method.name": ["tools/call"],
    "llm.request.type": ["chat"],
    "sidelong.log_record.claude_code": ["prompt", "response", "tool"],
    "sidelong.log_record.codex": ["response", "tool"],
    "sidelong.log_record.gemini_cli": ["response", "tool", "llm_call", "tool_call"],
    "lmnr.span.type": ["LLM", "TOOL"],
    "langsmith.span.kind": ["llm", "tool", "retriever"],
    "spring.ai.kind": ["tool_call", "chat_client"],
    "lk.function_tool.name": ["find"],
    "lk.realtime_model_metrics": ["{}"],
    "stream": [True],
    "llm.openai.messages": ["[{'role': 'user', 'content': 'Hi'}]", "["],
    "app.tool": ["find", 7, ["a"]],
    "app.model": ["model-a", 1.5],
}
EVENTS = ["exception", "gen_ai.choice", "gen_ai.tool.message", "gen_ai.client.inference.operation.details"]


def build_nested_json_string():
    value = "Error: deep"
    for _ in range(7):
        value = '{"result":' * 150 + json.dumps(value) + "}" * 150
    return value


EDGE_VALUES = [
    *(
        None,
        True,
        0,
        -1,
        2**62,
        1.5,
        float("nan"),
        "",
        " ",
        "null",
        "[",
        '{"a',
        "[]",
        "{}",
        "{'a': {1, 2}}",
        '"\\ud800"',
    ),
    *("[" * 5000 + "]" * 5000, '{"kwargs":' * 190 + "1" + "}" * 190, "Response(" * 300 + ")" * 300, f"[{10**400}]"),
    *("Response(*a, **b)", "Action: a\nAction Input:", "Observation: x", build_nested_json_string()),
    *("very long " * 3000, repr(["it's"] * 3000)),
]


def generate_value(rng, depth=4):
    draw = rng.random()
    if depth == 0 or draw < 0.25:
        return rng.choice(rng.choice([EDGE_VALUES, KINDS, KINDS, WORDS]))
    if draw < 0.5:
        return [generate_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    keys = [rng.choice(rng.choice([MESSAGE_KEYS, MESSAGE_KEYS, WORDS])) for _ in range(rng.randrange(5))]
    value = {key: generate_value(rng, depth - 1) for key in keys}
    return json.dumps(value) if draw > 0.95 else value


def generate_attributes(rng):
    keys = [*rng.sample(ATTRIBUTES, 4), *rng.sample(CONTENT, 14)]
    keys += [rng.choice(INDEXED) + ".".join(rng.choices(["0", "1", "message", *MESSAGE_KEYS], k=3)) for _ in range(3)]
    values = [generate_value(rng) for _ in keys]
    attributes = {
        key: json.dumps(value) if rng.random() < 0.7 else value for key, value in zip(keys, values, strict=True)
    }
    return attributes | {key: rng.choice(MARKERS[key]) for key in rng.sample(sorted(MARKERS), rng.randrange(3))}


def build_stored_trace(spans, logs=()):
    batches = unpack_request("traces", build_request(spans).SerializeToString())
    return Trace(
        spans[0].trace_id.hex(), batches + unpack_request("logs", build_logs_request(logs).SerializeToString())
    )


def read_and_decode(traces):
    session = read_session("s", traces, ENGINE.conventions)
    for call in session.model_calls:
        assert all(type(message.text) is str for message in call.messages or ())
    return session


def test_fuzzer_has_marker_for_every_dialect():
    assert [dialect.name for dialect in DIALECTS if dialect.markers.isdisjoint(MARKERS)] == []


def generate_trace(seed):
    rng, trace = random.Random(seed), Spans()
    spans = [trace.add_span(rng.choice(WORDS), generate_attributes(rng)) for _ in range(20)]
    for span in spans:
        span.parent_span_id = rng.choice([*spans, trace.root]).span_id
        span.start_time_unix_nano, span.end_time_unix_nano = (rng.randrange(5) * 10**7 for _ in range(2))
        span.status.code = rng.choice([0, 0, 0, 2])
        fields = {
            key: generate_value(rng, 2) for key in ("content", "message", "exception.type", "gen_ai.input.messages")
        }
        span.events.add(name=rng.choice(EVENTS), attributes=to_key_values(fields))
    logs = [build_log_record(rng.choice(spans), rng.choice(EVENTS), body=generate_value(rng)) for _ in range(5)]
    return build_stored_trace(trace.spans, logs)


@pytest.mark.parametrize("seed", range(25))
def test_random_spans_are_read_and_evaluated(seed):
    traces = [generate_trace(seed)]
    session = read_and_decode(traces)
    assert session.spans == 21
    assert all(type(call.name) is str for call in session.tool_calls)
    assert all(isinstance(text, str | None) for turn in session.turns for text in (turn.input, turn.output))
    evaluation = ENGINE.evaluate("s", traces)
    assert not evaluation.crashed
    assert msgspec.json.decode(msgspec.json.encode(serialize_session(evaluation, "evaluated")))["id"] == "s"
    assert next(SessionFormatter().format_lines(evaluation)).startswith("s")


def build_deep_chain(size):
    trace, span = Spans(), None
    for index in range(size):
        span = trace.add_tool_span("walk", {"depth": index}, parent=span, error="down")
    return [build_stored_trace(trace.spans)]


def build_spans_under_cycle(size):
    trace = Spans()
    trace.root.parent_span_id = trace.root.span_id
    for _ in range(size):
        trace.add_span("leaf", parent=trace.add_span("branch"))
    return [build_stored_trace(trace.spans)]


def build_simultaneous_calls(size):
    trace = Spans()
    trace.add_model_call(*({"type": "tool_call", "name": "find", "arguments": {"n": -n}} for n in range(size)))
    for index in range(size):
        trace.add_tool_span("find", {"n": index}).end_time_unix_nano = 2**62
    return [build_stored_trace(trace.spans)]


def build_long_conversation(size):
    """Has no user message, so `find_user_message` must walk the whole history."""
    traces = [Spans()]
    for index in range(size // 4):
        traces[-1].add_tool_call("find", {"n": index}, "none", with_span=False)
        traces[-1].add_reply("No.")
        traces.append(traces[-1].start_next_turn())
    return [build_stored_trace(trace.spans) for trace in traces]


def build_cross_trace_requests(size):
    requesting_trace = Spans()
    requesting_trace.add_model_call(*({"type": "tool_call", "name": f"find_{n}"} for n in range(size)))
    traces = [requesting_trace.start_next_turn() for _ in range(size)]
    for trace in traces:
        trace.add_tool_span(f"find_{size - 1}")
    return [build_stored_trace(trace.spans) for trace in (requesting_trace, *traces)]


def build_turns_without_reply(size):
    user_messages = json.dumps([{"role": "user", "content": "Hello?"}] * size)
    trace = Spans(attributes={"gen_ai.operation.name": None, "output": user_messages})
    for index in range(size):
        trace.add_user_message(f"Is {index} free?")
        trace.add_reply("")
    return [build_stored_trace(trace.spans)]


def build_agents_with_many_tools(size):
    trace, agent = Spans(), {"gen_ai.operation.name": "invoke_agent"}
    offers = [json.dumps([{"name": f"{name}_{n}"} for n in range(size)]) for name in ("find", "book")]
    runs = [trace.add_span("agent", agent | {"gen_ai.tool.definitions": tools}) for tools in offers]
    for index in range(size):
        trace.add_model_call(parent=runs[index % 2])
    return [build_stored_trace(trace.spans)]


def build_failures_on_one_span(size):
    trace = Spans()
    trace.add_model_call(*({"type": "tool_call", "id": f"c{n}", "name": f"find_{n}"} for n in range(size)))
    failed = [{"type": "tool_call_response", "id": f"c{n}", "response": "Error: down"} for n in range(size)]
    trace.history.append({"role": "tool", "parts": failed})
    trace.add_reply("Sorry.")
    return [build_stored_trace(trace.spans)]


def render_report(traces):
    return SessionRows(ENGINE.evaluate("s", traces)).list_abridged_rows()


def count_executed_lines(function, traces):
    count = 0

    def trace_line(*_):
        nonlocal count
        count += 1
        return trace_line

    previous = sys.gettrace()
    sys.settrace(trace_line)
    try:
        function(traces)
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize(
    ("build", "size"),
    [
        (build_deep_chain, 600),
        (build_spans_under_cycle, 200),
        (build_simultaneous_calls, 300),
        (build_long_conversation, 800),  # 200 turns, most of which are in later windows.
        (build_cross_trace_requests, 300),
        (build_turns_without_reply, 60),
        (build_failures_on_one_span, 300),
    ],
)
def test_executed_lines_grow_linearly(build, size):
    render_report(build(4))  # Excludes lazy imports from the counts.
    assert count_executed_lines(render_report, build(2 * size)) < 2.3 * count_executed_lines(render_report, build(size))


def test_shared_tool_definitions_are_scanned_once():
    def find_offers(traces):
        return build_tool_catalog(Context(read_and_decode(traces), SETTINGS, Actions(SETTINGS.actions)))

    small, large = (count_executed_lines(find_offers, build_agents_with_many_tools(size)) for size in (200, 400))
    assert large < 2.3 * small
