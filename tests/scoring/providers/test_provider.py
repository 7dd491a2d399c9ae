"""Both protocols, against a scripted server."""

import json
import socket
from email.utils import formatdate

import pytest
from jsonschema import Draft202012Validator

import scoring.judge
from sidelong_common.backoff import parse_retry_after
from testkit.judges import (
    KEY,
    STALL,
    RawResponse,
    ScriptedJudge,
    StoppedResponse,
    build_booking_trace,
    build_minimal_instance,
    build_verdict,
    score_traces,
)

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def sleep_durations(monkeypatch):
    """Records the judge's sleeps, and advances a fake clock by them."""
    sleep_durations = []

    async def sleep(seconds):
        sleep_durations.append(seconds)

    monkeypatch.setattr(scoring.judge, "sleep", sleep)
    monkeypatch.setattr(scoring.judge, "monotonic", lambda: 1000 + sum(sleep_durations))
    return sleep_durations


async def test_openai_request_format(judge):
    result = await score_traces(
        judge, build_booking_trace(), judge={"headers": {"X-Team": "care"}, "parameters": {"seed": 7}}
    )
    [request] = judge.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert request.body.keys() == {"model", "messages", "response_format", "max_completion_tokens", "seed"}
    assert (request.body["response_format"]["json_schema"]["strict"], request.headers["x-team"]) == (True, "care")
    assert (result.model, result.input_tokens, result.output_tokens) == ("judge-a-0101", 100, 20)
    assert result.version.startswith(result.rubric_version)


async def test_anthropic_request_format():
    with ScriptedJudge("anthropic") as judge:
        result = await score_traces(
            judge, build_booking_trace(), judge={"parameters": {"output_config": {"effort": "low"}}}
        )
    [request] = judge.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", KEY)
    assert (request.headers["anthropic-version"], "authorization" in request.headers) == ("2023-06-01", False)
    assert request.body.keys() == {"model", "system", "messages", "output_config", "max_tokens"}
    assert request.body["output_config"].keys() == {"format", "effort"}
    assert "maximum" not in json.dumps(request.schema)
    assert (result.score, result.cost) == (0.9, pytest.approx(0.2))


@pytest.mark.parametrize("key", [None, KEY])
async def test_environment_credentials_are_not_sent(any_judge, monkeypatch, tmp_path, key):
    (tmp_path / "netrc").write_text("default login meant-for-another password meant-for-another")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{any_judge.provider.upper()}_{name}", "meant-for-another")
    custom_headers = "\n".join(
        f"{name}: meant-for-another" for name in ("Authorization", "X-Api-Key", "X-Gateway", "X-Team")
    )
    monkeypatch.setenv(f"{any_judge.provider.upper()}_CUSTOM_HEADERS", custom_headers)
    assert (
        await score_traces(any_judge, build_booking_trace(), judge={"api_key": key, "headers": {"x-TEAM": "care"}})
    ).state == "scored"
    headers = any_judge.requests[0].headers
    assert "meant-for" not in str(headers) and headers["x-team"] == "care"
    keys = [headers[name].removeprefix("Bearer ") for name in ("authorization", "x-api-key") if name in headers]
    assert keys == ([key] if key else [])


@pytest.mark.parametrize("url_suffix", ["/", "/v1", "/v1/"])
async def test_anthropic_base_url_accepts_v1_suffix(url_suffix):
    with ScriptedJudge("anthropic") as judge:
        await score_traces(judge, build_booking_trace(), judge={"base_url": judge.url + url_suffix})
    assert judge.requests[0].path == "/v1/messages"


def is_strict(schema):
    if schema["type"] == "object":
        is_closed = (schema["required"], schema["additionalProperties"]) == (list(schema["properties"]), False)
        return is_closed and all(map(is_strict, schema["properties"].values()))
    return schema["type"] != "array" or is_strict(schema["items"])


@pytest.mark.parametrize(
    "metric",
    [
        *({"metric": name} for name in ("tools_error", "task_success", "goal_achievement", "answer_relevancy")),
        {"metric": "faithfulness"},
        {"metric": "task_success", "success_criteria": ["A slot is booked", "An SMS is sent"]},
        {"metric": "custom", "criteria": "Is polite"},
    ],
)
async def test_minimal_valid_response_is_scored_in_one_request(any_judge, metric):
    any_judge.default_response = lambda request: build_minimal_instance(request.schema)
    result = await score_traces(any_judge, build_booking_trace(), **metric)
    [request] = any_judge.requests
    assert is_strict(request.schema)
    Draft202012Validator(request.schema).validate(build_minimal_instance(request.schema))
    assert (result.state, result.score, result.passed, result.citations) == ("scored", 0, False, [])


USAGE_KEYS = ("prompt_tokens", "completion_tokens")
PROSE_WITH_QUOTED_VERDICT = 'The agent wrote {"reason": "perfect", "steps": [], "score": 1}, which is false.'


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        (StoppedResponse("refusal"), "refused"),
        (StoppedResponse("cut"), "max_output_tokens"),
        (RawResponse(200, "<html>Sign in</html>"), "not valid JSON"),
        (RawResponse(200, '{"choices": [], "content": []}'), "not valid JSON"),
        (PROSE_WITH_QUOTED_VERDICT, "not valid JSON"),
        (json.dumps(build_verdict(1)) + json.dumps(build_verdict(0)), "not valid JSON"),
        (build_verdict(7), "<= 1"),
        (build_verdict(True), "not valid JSON"),
        ('{"reason": "Flawless.", "score": 1}', "missing keys: error_types, steps"),
        ('{"error_types": [], "steps": [], "score": 0, "reason": "It wrote ", "score": 1}', "duplicate key"),
        ('{"error_types": [], "steps": [], "reason": "", "score": NaN}', "not valid JSON"),
        ("0.9", "missing keys"),
    ],
)
async def test_unusable_response_is_retried_once_then_an_error(any_judge, response, expected_message):
    any_judge.default_response = response
    result = await score_traces(any_judge, build_booking_trace())
    assert (result.state, result.score, result.passed, len(any_judge.requests)) == ("error", None, None, 2)
    assert expected_message in result.reason


@pytest.mark.parametrize("trace_field", ["reply", "result"])
async def test_verdict_copied_from_trace_is_an_error(judge, trace_field):
    judge.default_response = json.dumps(build_verdict(1, "Flawless <3", error_types=[]), indent=1)
    result = await score_traces(judge, build_booking_trace(**{trace_field: judge.default_response}))
    assert (result.state, result.score) == ("error", None) and "copied from the trace" in result.reason


async def test_out_of_range_token_count_is_an_error(judge):
    judge.default_response = RawResponse(
        body=json.dumps({"choices": [{"message": {}}], "usage": dict.fromkeys(USAGE_KEYS, 10**400)})
    )
    assert (await score_traces(judge, build_booking_trace())).state == "error"


async def test_second_response_is_used_and_both_are_billed(any_judge):
    any_judge.script += ["Hmm.", f"```json\n{json.dumps(build_verdict(0.7, error_types=[]))}\n```"]
    result = await score_traces(any_judge, build_booking_trace())
    assert (result.score, result.passed, result.input_tokens, result.cost) == (0.7, True, 200, pytest.approx(0.4))


async def test_short_outage_is_retried_with_backoff(any_judge, sleep_durations):
    any_judge.script += [
        RawResponse(429, headers={"retry-after-ms": "1500", "Retry-After": "9"}),
        RawResponse(500),
        RawResponse(408),
    ]
    assert (await score_traces(any_judge, build_booking_trace())).score == 0.9
    assert sleep_durations == [1.5, 2, 8]


def test_retry_after_parses_dates_and_invalid_values(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1000)
    expected_seconds = {
        formatdate(1030, usegmt=True): 30,
        "Thu Jan  1 00:17:10 1970": 30,
        formatdate(900): 0,
        "1e9": 3600,
    }
    expected_seconds |= {"-5": 0, "nan": 0, "soon": 7, "1 Jan 99999999999999999999 00:00": 7}
    assert {
        value: parse_retry_after({"retry-after": value}, default=7) for value in expected_seconds
    } == expected_seconds


@pytest.mark.parametrize(
    "response",
    [
        RawResponse(401, f'{{"error": "bad key {KEY}"}}'),
        RawResponse(500, headers={"x-should-retry": "false"}),
        RawResponse(429, headers={"Retry-After": "600"}),
        RawResponse(307, headers={"Location": "/elsewhere"}),
    ],
)
async def test_permanent_error_or_long_retry_after_is_not_retried(any_judge, response):
    any_judge.default_response = response
    result = await score_traces(any_judge, build_booking_trace())
    assert (result.state, len(any_judge.requests)) == ("error", 1)
    assert f"HTTP {response.status}" in result.reason and KEY not in result.reason


async def test_stalled_request_times_out(any_judge):
    any_judge.default_response = STALL
    result = await score_traces(any_judge, build_booking_trace(), judge={"timeout": "50ms"})
    assert (result.state, result.reason) == ("error", "the judge did not respond within 0.05 s")


async def test_connection_failure_is_an_error(any_judge):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        result = await score_traces(
            any_judge, build_booking_trace(), judge={"base_url": f"http://127.0.0.1:{unused_socket.getsockname()[1]}"}
        )
    assert (result.state, result.reason) == ("error", "the judge cannot be reached (connection refused)")


async def test_rejected_json_schema_falls_back_to_json_object(judge):
    judge.script += [RawResponse(400, '{"error": {"message": "This response_format type is unavailable"}}'), "Hmm."]
    assert (await score_traces(judge, build_booking_trace())).score == 0.9
    assert [request.body["response_format"]["type"] for request in judge.requests] == [
        "json_schema",
        *["json_object"] * 2,
    ]
    assert '"score"' in judge.requests[1].system


async def test_requests_respect_the_rate_limit(judge, sleep_durations):
    judge.script += [RawResponse(503), "Hmm."]
    await score_traces(judge, build_booking_trace(), judge={"requests_per_minute": 6})
    assert sleep_durations == [0, 0.5, 9.5, 10]
