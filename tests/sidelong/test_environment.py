"""What a command needs from its environment: variables and the import path."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from sidelong.config_file import load_config, require_judge_variables
from sidelong_common.errors import UsageError
from testkit.judges import build_booking_trace
from testkit.process import COMMAND, run_sidelong
from testkit.spans import serialize_request

CONFIG = """
ui_token: ${UNSET_UI_TOKEN}
receiver: {token: "${UNSET_TOKEN}", max_request_size: 1MiB}
webhooks: [{url: "${UNSET_WEBHOOK_URL}", format: slack}]
forward: [{url: "${UNSET_FORWARD_URL}"}]
judges: {default: {model: m, api_key: "${UNSET_API_KEY}", base_url: "http://127.0.0.1:9"}}
analyst: {enabled: true}
gate: {url: {headers: {Authorization: "Bearer ${UNSET_AGENT_TOKEN}"}}}
"""
BINDINGS = "bindings: [{metric: tools_error}]"
GATE_COMMAND = "gate case.yaml --traces traces.pb"
DETECTOR = """
import user_helpers
from detectors.detector import detector
from trajectory.findings import Finding

@detector("warn")
def own_rule(session, context):
    import user_lazy
    yield Finding(severity="warn", summary=user_helpers.TEXT + user_lazy.TEXT, evidence=[])
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "traces.pb").write_bytes(serialize_request(build_booking_trace().spans))
    (tmp_path / "case.yaml").write_text("- {id: c-1, input: Hi, expected_tools: [book_slot]}")
    return tmp_path


@pytest.mark.slow
def test_commands_ignore_unused_unset_variables(project):
    (project / "sidelong.yaml").write_text(CONFIG)
    assert run_sidelong(*GATE_COMMAND.split(), cwd=project).returncode == 0
    (project / "sidelong.yaml").write_text(CONFIG + BINDINGS)
    for command in ("check traces.pb", "doctor traces.pb", "promote c-1 --traces traces.pb", "backfill --dry-run"):
        result = run_sidelong(*command.split(), cwd=project)
        assert result.returncode == 0, result.stderr
    assert "Erased 1 session" in run_sidelong("forget", "c-1", cwd=project).stdout


@pytest.mark.parametrize(
    ("command", "variable"),
    [
        (GATE_COMMAND, "UNSET_API_KEY"),
        ("gate case.yaml --url http://127.0.0.1:9", "UNSET_AGENT_TOKEN"),
        ("backfill --yes", "UNSET_API_KEY"),
        ("calibrate tools_error", "UNSET_API_KEY"),
    ],
)
@pytest.mark.slow
def test_command_reports_only_required_unset_variable(project, command, variable):
    (project / "sidelong.yaml").write_text(CONFIG + BINDINGS)
    result = run_sidelong(*command.split(), cwd=project)
    [line] = result.stderr.splitlines()
    assert (result.returncode, line.endswith(f"variable {variable} is not set")) == (2, True)


def test_only_keys_with_unset_variables_are_discarded(tmp_path):
    (path := tmp_path / "sidelong.yaml").write_text(CONFIG + "db: ${UNSET_DB}")
    config = load_config(path, uses=["detection"])
    assert (config.webhooks, config.receiver.token, config.receiver.max_request_size) == ((), None, 2**20)
    with pytest.raises(UsageError, match="UNSET_DB"):
        load_config(path, uses=["db"])
    with pytest.raises(UsageError, match="UNSET_API_KEY"):
        require_judge_variables(path, config, [config.analyst])
    with pytest.raises(UsageError) as raised:
        load_config(path)
    assert len(raised.value.args) == 7


@pytest.mark.parametrize("launcher", [COMMAND, [Path(sys.executable).with_name("sidelong")]], ids=["module", "script"])
@pytest.mark.slow
def test_user_modules_shadow_no_package_and_stay_importable(project, launcher):
    (project / "scoring").mkdir()
    for name in ("storage", "scoring/__init__", "collector", "detectors", "trajectory", "typer", "yaml", "secrets"):
        (project / f"{name}.py").write_text("raise RuntimeError('a user module shadows a package')")
    for name in ("user_helpers", "user_lazy"):
        (project / f"{name}.py").write_text(f"TEXT = '{name};'")
    (project / "rules.py").write_text(DETECTOR)
    (project / "sidelong.yaml").write_text("detector_files: [rules.py]")

    def run_in_project(command):
        options = {"cwd": project, "env": os.environ | {"PYTHONPATH": ".:lib"}, "capture_output": True, "text": True}
        return subprocess.run([*launcher, *shlex.split(command)], timeout=120, **options)

    assert "user_helpers;user_lazy;" in run_in_project("check traces.pb").stdout
    result = run_in_project("gate case.yaml --format json --run 'echo path=$PYTHONPATH >&2; exit 3'")
    assert json.loads(result.stdout)["cases"][0]["attempts"][0]["errors"][0].endswith("path=.:lib")
