import json
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from testkit.process import COMMAND, STUB_AGENT, wait_until

PYTHON = shlex.quote(sys.executable)
HELLO_CASES = [{"id": "a", "input": "Hello", "expected_output": "Hello"}]
BACKGROUND_CHILD = "sleep 600 & echo $! > pid"


def has_child_exited(directory):
    try:
        return psutil.Process(int((directory / "pid").read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_parallel_attempts_have_isolated_spans_and_fixtures(gate):
    cases = [
        {"input": f"@t{index}", "expected_tools": [{"name": f"t{index}", "result": index}], "exact_match": True}
        | {"fixture": {f"t{index}": index}}
        for index in range(4)
    ]
    report = gate(cases, "--run", STUB_AGENT, "--repeat=2", "--parallel=8")
    assert report["passed"]
    assert [len(case["attempts"]) for case in report["cases"]] == [2] * 4


def test_case_values_are_not_interpreted_by_shell(gate, tmp_path):
    text = "'; touch oops; $(touch oops) `touch oops` é\nsecond line"
    variables = {"SIDELONG_CASE_ID": text, "SIDELONG_TENANT": "acme", "SIDELONG_ROLE": "7", "SIDELONG_VARS": '{"k":1}'}
    single_turn = {"id": text, "input": text, "actor": {"tenant": "acme", "role": 7}, "vars": {"k": 1}}
    multi_turn = {"input": ["a\nb", "c"], "expected_fields": {"input": "a b\nc\n", "SIDELONG_TURNS": '["a\\nb","c"]'}}
    report = gate(
        [single_turn | {"expected_fields": variables | {"input": f"{text}\n"}}, multi_turn], "--run", STUB_AGENT
    )
    assert (report["passed"], report.list_statuses("task_success")) == (True, ["passed"])
    assert not (tmp_path / "oops").exists()


def test_inherited_environment_cannot_redirect_spans(gate, monkeypatch, endpoint):
    for name in ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT", "http_proxy"):
        monkeypatch.setenv(name, endpoint.url)
    assert gate(HELLO_CASES, "--run", STUB_AGENT, receiver={"token": "for-the-sidecar"})["passed"]
    assert endpoint.received == []


def test_sdk_exports_over_grpc_despite_disabling_variables(gate, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    (tmp_path / "agent.py").write_text(
        "from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter\n"
        "from opentelemetry.sdk.trace import TracerProvider, export\n"
        "provider = TracerProvider()\n"
        "provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))\n"
        "provider.get_tracer('t').start_span('s', attributes={'gen_ai.tool.name': 'look'}).end()\n"
    )
    report = gate([{"input": "Hi", "expected_tools": "look"}], "--run", f"{PYTHON} agent.py", "--protocol=grpc")
    assert report["passed"]


@pytest.mark.parametrize(
    ("command", "user_input", "error"),
    [
        ("true", "Hi", "no span arrived"),
        ("echo cannot export >&2", "Hi", "before it exits: cannot export"),
        (STUB_AGENT, "unflushed", "a parent span never arrived"),
        ("no-such-program", "Hi", "exited with status 127"),
        ("kill -9 $$", "Hi", "ended by signal 9"),
        (f"{STUB_AGENT}; echo broke password=hunter2hunter2 >&2; exit 3", "Hi", "status 3: broke password=[REDACTED"),
        (STUB_AGENT, "@unrecorded", 'has no response for unrecorded({"n":1})'),
        (STUB_AGENT, "unreadable", "spans were lost"),
    ],
)
def test_execution_error_fails_gate_despite_override(gate, command, user_input, error):
    override = {"owner": "o", "expires": "2999-01-01", "workflows": "*", "follow_up": "f"}
    report = gate([{"input": user_input}], "--run", command, gate={"overrides": [override]})
    assert (report.failed_dimensions, report["cases"][0]["status"]) == (["execution"], "error")
    assert error in report.failure_text


def test_fixture_serves_matches_in_order_and_repeats_last(gate):
    fixture = [{"tool": "t", "arguments": {"n": 9}, "result": "never"}, {"tool": "t", "error": "busy"}]
    fixture.append({"tool": "t", "arguments": {"key": "[REDACTED:secret:0123456789ab]"}, "result": "done"})
    expected = [{"name": "t", "result": result} for result in ({"error": "busy"}, "done", "done")]
    case = {"input": "@t @t @t", "fixture": fixture, "expected_tools": expected, "exact_match": True}
    assert gate([case], "--run", STUB_AGENT)["passed"]


def test_timeout_kills_process_group(gate, tmp_path):
    report = gate(HELLO_CASES, "--run", f"trap '' TERM; {BACKGROUND_CHILD}; wait", "--timeout=1s")
    assert "timed out after 1 s" in report.failure_text
    assert wait_until(lambda: has_child_exited(tmp_path))


def test_background_child_is_killed_when_command_exits(gate, tmp_path):
    assert gate(HELLO_CASES, "--run", f"{STUB_AGENT}; {BACKGROUND_CHILD}")["passed"]
    assert wait_until(lambda: has_child_exited(tmp_path))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_signal_to_gate_kills_agent_processes(tmp_path, signal_number):
    (tmp_path / "cases.json").write_text(json.dumps(HELLO_CASES))
    arguments = [*COMMAND, "gate", "cases.json", "--run", f"{BACKGROUND_CHILD}; touch started; wait"]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        wait_until((tmp_path / "started").exists)
        process.send_signal(signal_number)
        assert b"Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 128 + signal_number
    assert wait_until(lambda: has_child_exited(tmp_path))
