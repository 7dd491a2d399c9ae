import pytest

from testkit.spans import Trace, build_request, evaluate_session
from trajectory.assembly.context_attributes import MAX_ATTRIBUTES
from trajectory.system_prompt import read_system_prompt


def read_context(trace, resource=None, **config):
    [summary] = evaluate_session(build_request(trace.spans, resource=resource), **config).session.traces.values()
    return summary.context


def test_context_has_settings_and_no_ids_content_or_outcomes():
    kept = {"user.tier": "gold", "feature_flag.new_retry": True, "app.promptVersion": 7, "cloud.region": "eu-west-1"}
    dropped = {
        "user.id": "u1",
        "user.name": "ann",
        "enduser.pseudo.id": "x",
        "customerId": "7",
        "app.buyer": "b-1",
        "app.contact": "ann@example.com",
        "search.query": "shoes",
        "app.wish": "I want my money back",
        "http.response.status_code": 500,
        "app.state": "failed",
        "app.long": "x" * 65,
        "llm.items.0.role": "user",
    }
    trace = Trace("c-1", attributes=kept | dropped)
    trace.add_tool_span("refund", {}, {}, attributes={"payment.provider": "acme", "gen_ai.request.max_tokens": 9})
    context = read_context(trace, {"host.name": "node-3"}, reading={"user_attributes": ["app.buyer"]})
    assert context.of_top_span == kept | {"feature_flag.new_retry": "true", "app.promptVersion": "7"}
    assert context.of_resource == {"host.name": "node-3"}
    assert context.of_other_spans == {"payment.provider": "acme", "gen_ai.request.max_tokens": "9"}


def test_context_is_bounded():
    trace = Trace("c-1", attributes={f"app.setting{index}": "on" for index in range(500)})
    assert len(read_context(trace).of_top_span) == MAX_ATTRIBUTES


@pytest.mark.parametrize("instructions", [None, "Be brief.", '[{"type": "text", "content": "Be brief."}]'])
def test_system_prompt_is_read_from_instructions_or_messages(instructions):
    trace = Trace("c-1")
    if instructions is None:
        trace.add_user_message("Be brief.", role="system")
    trace.add_user_message("Hello")
    for _ in range(2):
        trace.add_reply("Hi.", attributes={"gen_ai.system_instructions": instructions})
    assert [read_system_prompt(call) for call in evaluate_session(trace).session.model_calls] == ["Be brief."] * 2
