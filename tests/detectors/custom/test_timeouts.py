"""A custom detector that hangs or dies affects only its own verdict on that session."""

import json
import os

import pytest

from detectors.custom.timeouts import MAX_REDUCED_SECONDS, REDUCED_TIMEOUT, WINDOW_SECONDS, TimeoutPolicy
from testkit.process import Sidecar, run_sidelong, wait_until
from testkit.rig import FakeClock
from testkit.spans import (
    Trace,
    build_critical_trace,
    build_request,
    evaluate_sessions,
    serialize_request,
    summarize_findings,
    to_otlp_json,
)

SOURCE = """
import os, pathlib, re, socket, threading, time
from detectors.detector import detector
from trajectory.findings import Finding

def loop():
    while True: pass
def ignore_interrupt():
    while True:
        try: time.sleep(1000)
        except BaseException: pass
def block_on_socket():
    reader, writer = socket.socketpair()
    reader.recv(1)

FAULTS = {
    "loop": loop,
    "sleep": lambda: time.sleep(1000),
    "socket": block_on_socket,
    "lock": lambda: threading.Semaphore(0).acquire(),
    "regex": lambda: re.match("(a+)+$", "a" * 80 + "b"),
    "native": lambda: sum(range(10**15)),
    "ignore_interrupt": ignore_interrupt,
    "exit": lambda: os._exit(1),
}

@detector("warn")
def custom(session, context):
    print("output of the detector")
    pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
    FAULTS.get(session.id, list)()
    yield Finding(severity="warn", summary="ran", evidence=[])
"""


def write_detector(directory, timeout):
    (path := directory / "custom.py").write_text(SOURCE)
    return {"detector_files": [str(path)], "detectors": {"custom": {"timeout": timeout}}}


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.parametrize(
    "faults", [["loop", "sleep", "socket", "lock", "regex"], ["native"], ["ignore_interrupt"], ["exit"]], ids=str
)
def test_failure_does_not_stop_other_detectors_or_sessions(tmp_path, faults):
    evaluations = evaluate_sessions(*map(build_critical_trace, [*faults, "well"]), **write_detector(tmp_path, "250ms"))
    assert list(evaluations)[-1] == "well"
    assert summarize_findings(evaluations["well"], "custom") == [("warn", 1)]
    for fault in faults:
        evaluation = evaluations[fault]
        [reason] = [unchecked.reason for unchecked in evaluation.unchecked if unchecked.detector == "custom"]
        assert ("lost its process" if fault == "exit" else "timed out after 0.25 s") in reason
        assert (evaluation.crashed, summarize_findings(evaluation, "error")) == ({"custom"}, [("critical", 3)])


def test_total_timeout_duration_is_bounded():
    policy = TimeoutPolicy(5, clock := FakeClock())
    assert policy.get_timeout() == 5
    policy.record_timeout(5)
    assert policy.get_timeout() == REDUCED_TIMEOUT
    policy.record_success(1)
    assert policy.get_timeout() == 2
    policy.record_timeout(MAX_REDUCED_SECONDS)
    assert policy.get_timeout() is None
    clock.now += WINDOW_SECONDS
    assert policy.get_timeout() == 5


def test_check_reports_the_timeout(tmp_path):
    (tmp_path / "sidelong.yaml").write_text(json.dumps(write_detector(tmp_path, "250ms")))
    (tmp_path / "traces.json").write_text(json.dumps(to_otlp_json(build_request(build_critical_trace("regex").spans))))
    [session] = json.loads(run_sidelong("check", "traces.json", "--format=json", cwd=tmp_path).stdout)["sessions"]
    assert {"detector": "custom", "reason": "the detector timed out after 0.25 s"} in session["unchecked"]


def test_serve_logs_and_counts_the_timeout(tmp_path):
    with Sidecar(tmp_path, quiet_window="100ms", **write_detector(tmp_path, "250ms")) as sidecar:
        sidecar.send(serialize_request(build_critical_trace("loop").spans))
        wait_until(lambda: sidecar.get_metric("evaluation_errors_total") == 1)
        assert "a detector timed out" in sidecar.log.read_text()


@pytest.mark.slow
def test_serve_stops_during_a_hang_and_leaves_no_process(tmp_path):
    pid_file = tmp_path / "pid"
    with Sidecar(tmp_path, quiet_window="100ms", **write_detector(tmp_path, "2m")) as sidecar:
        sidecar.send(serialize_request(Trace("native").spans))
        worker_pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text()))
        sidecar.process.terminate()
        assert sidecar.process.wait(30) == 0
        assert not is_running(worker_pid)
