import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from sidelong.config import Config
from sidelong.gate.cases.writer import create_case_reader
from testkit.paths import ROOT
from testkit.process import STUB_AGENT, Sidecar
from testkit.spans import Trace

EXAMPLES = ROOT / "examples"
PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run_shell(command, directory, **variables):
    options = {"cwd": directory, "env": os.environ | PATH | variables, "capture_output": True, "text": True}
    return subprocess.run(["bash", "-ec", command], timeout=300, **options)


def test_readme_walkthrough_fails_then_passes(tmp_path):
    for directory in ("clinic", "cases"):
        shutil.copytree(EXAMPLES / directory, tmp_path / directory)
    run_agent, promote, gate_faulty, gate_fixed = re.findall(
        r"```sh\n(.*?)```", (EXAMPLES / "README.md").read_text(), re.DOTALL
    )
    with Sidecar(tmp_path, quiet_window="200ms") as sidecar:
        assert run_shell(run_agent, tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=sidecar.http).stdout.startswith("Booked.")
        top_finding = sidecar.wait_for_evaluation("c-17")["findings"][0]
        assert (top_finding["detector"], top_finding["severity"]) == ("ignored_error", "critical")
        assert "It forbids ignored_error" in run_shell(promote, tmp_path).stdout
        failed = run_shell(gate_faulty, tmp_path)
    assert (failed.returncode, "the case forbids it" in failed.stdout) == (1, True)
    passed = run_shell(gate_fixed, tmp_path)
    assert (passed.returncode, "6 cases: 6 passed" in passed.stdout) == (0, True), passed.stdout


@pytest.mark.slow
def test_workflow_gate_step_saves_baseline_only_on_success(tmp_path):
    steps = YAML(typ="safe").load(EXAMPLES / "github-actions.yml")["jobs"]["gate"]["steps"]
    [script] = [step["run"] for step in steps if step.get("name") == "Gate"]
    (tmp_path / "cases.yaml").write_text("- {input: Hello, expected_output: Hello}")
    assert run_shell(script, tmp_path, AGENT=STUB_AGENT).returncode == 0
    baseline = (tmp_path / "baseline.json").read_text()
    assert run_shell(script, tmp_path, AGENT="false").returncode == 1
    assert "against baseline.json" in (tmp_path / "gate.md").read_text()
    assert (tmp_path / "baseline.json").read_text() == baseline


@pytest.mark.parametrize("name", ["helpdesk.csv", "delivery.jsonl"])
def test_example_cases_pass_expected_calls_and_fail_no_calls(gate, name):
    def build_traces(case, calls):
        trace, responses = Trace(case.id), {response.tool: response for response in case.fixture}
        for user_input in case.input[:-1]:
            trace.add_user_message(user_input)
            trace.add_reply("Shall I?")
            yield trace
            trace = trace.start_next_turn()
        trace.add_user_message(case.input[-1])
        for call in calls:
            response = responses[call.name]
            trace.add_tool_call(call.name, call.arguments or {}, response.result or {"error": response.error})
        trace.add_reply(f"About that: {' '.join(case.expected_output)}")
        yield trace

    parsed_cases = create_case_reader(Config()).read([EXAMPLES / "cases" / name])
    documents, cases = [parsed.document for parsed in parsed_cases], [parsed.case for parsed in parsed_cases]
    with_calls = gate(documents, traces=[trace for case in cases for trace in build_traces(case, case.expected_tools)])
    without_calls = gate(documents, traces=[trace for case in cases for trace in build_traces(case, ())])
    assert [case["status"] for case in with_calls["cases"]] == ["passed"] * 5
    assert [case["blocking"] for case in without_calls["cases"]] == [True] * 5
