"""Runs a script through the OpenTelemetry SDK, producing the spans of an instrumented agent."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Span, Tracer, use_span

from sidelong.cli.demo.scripts import Script, ScriptedCall

_FLOW_BY_SERVICE = {"clinic": "booking", "helpdesk": "account", "delivery": "tracking", "shop": "refund"}


def run_script(script: Script, exporter: SpanExporter) -> None:
    """Returns when every span has been exported."""
    provider = TracerProvider(ALWAYS_ON, Resource({"service.name": script.service, "service.version": "2026.10"}))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    agent = _ScriptedAgent(provider.get_tracer("sidelong.demo"), script.age_seconds)
    if script.system_prompt:
        agent.append_message("system", type="text", content=script.system_prompt)
    agent_attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": script.agent,
        "gen_ai.agent.version": script.version,
        "session.id": script.session_id,
        "app.flow": _FLOW_BY_SERVICE.get(script.service, "other"),
        "app.tenant_class": "standard",
    } | ({"user.id": script.user_id} if script.user_id else {})
    for turn in script.turns:
        with agent.record_span(f"invoke_agent {script.agent}", agent_attributes):
            agent.append_message("user", type="text", content=turn.user_message)
            for call in turn.calls:
                agent.record_tool_call(call)
            agent.record_model_call(type="text", content=turn.reply)
    provider.shutdown()


class _ScriptedAgent:
    def __init__(self, tracer: Tracer, age_seconds: float) -> None:
        self._tracer, self._age_ns = tracer, int(age_seconds * 1e9)
        self._history: list[dict[str, Any]] = []

    @contextmanager
    def record_span(self, name: str, attributes: Mapping[str, str | int]) -> Iterator[Span]:
        span = self._tracer.start_span(name, attributes=attributes, start_time=time.time_ns() - self._age_ns)
        try:
            with use_span(span):
                yield span
        finally:
            span.end(time.time_ns() - self._age_ns)

    def append_message(self, role: str, **part: Any) -> None:
        self._history.append({"role": role, "parts": [part]})

    def record_model_call(self, **part: Any) -> None:
        prompt = json.dumps(self._history)
        self.append_message("assistant", **part)
        reply = json.dumps(self._history[-1:])
        attributes: dict[str, str | int] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "scripted",
            "gen_ai.input.messages": prompt,
            "gen_ai.output.messages": reply,
            "gen_ai.usage.input_tokens": len(prompt) // 4,
            "gen_ai.usage.output_tokens": len(reply) // 4,
        }
        with self.record_span("chat scripted", attributes):
            pass

    def record_tool_call(self, call: ScriptedCall) -> None:
        call_id = f"call_{len(self._history)}"
        self.record_model_call(type="tool_call", id=call_id, name=call.tool, arguments=call.arguments)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(call.arguments),
        }
        is_exception = isinstance(call.result, Exception)
        with (
            suppress(TimeoutError),
            self.record_span(f"execute_tool {call.tool}", attributes) as span,
        ):
            if is_exception:
                raise call.result
            span.set_attribute("gen_ai.tool.call.result", json.dumps(call.result))
        response = f"Error: {call.result}" if is_exception else call.result
        self.append_message("tool", type="tool_call_response", id=call_id, response=response)
