"""The real process, from exporter to webhook."""

import random
import socket
import threading
from contextlib import suppress

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from standardwebhooks import Webhook

from sidelong.cli.demo.agent import run_script
from sidelong.cli.demo.scripts import Script, ScriptedCall, ScriptedTurn
from testkit.endpoint import SECRET
from testkit.process import FREE_PORTS, TIMEOUT_SECONDS, Sidecar, fetch_url, run_sidelong, wait_until
from testkit.spans import Trace, build_critical_trace, serialize_request

API_KEY = "sk-" + "proj-Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7"
LOOKUP_CALL = ScriptedCall("get_patient", {"name": "PRIVATE", "api_key": API_KEY}, {"plan": "basic"})
TIMEOUT_CALL = ScriptedCall("find_slots", {"day": "Tuesday"}, TimeoutError(f"PRIVATE, with {API_KEY}"))
REPLY = "Sorry, I can't see the diary just now."
SCRIPT = Script(
    "clinic", "scheduler", "c/17", [ScriptedTurn("Any slots?", [LOOKUP_CALL, *[TIMEOUT_CALL] * 3, LOOKUP_CALL], REPLY)]
)


@pytest.mark.parametrize(
    "exporter",
    [lambda sidecar: GrpcExporter(sidecar.grpc), lambda sidecar: HttpExporter(f"{sidecar.http}/v1/traces")],
    ids=["grpc", "http"],
)
def test_official_exporter_produces_findings_metrics_and_signed_webhook(tmp_path, endpoint, exporter):
    with Sidecar(tmp_path, "--quiet-window", "500ms", webhooks=[{"url": endpoint.url, "secret": SECRET}]) as sidecar:
        run_script(SCRIPT, exporter(sidecar))
        session = sidecar.wait_for_evaluation("c/17")
        expected = {"error": "critical", "retry_loop": "warn", "redundancy": "warn", "gave_up": "warn"}
        assert {finding["detector"]: finding["severity"] for finding in session["findings"]} == expected
        assert (session["spans"], session["llm_calls"], session["turns"][0]["output"]) == (12, 6, REPLY)
        assert API_KEY not in str(session)

        wait_until(lambda: sidecar.get_metric("webhook_deliveries_total", outcome="delivered"))
        for detector, severity in expected.items():
            labels = {"detector": detector, "severity": severity, "service": "clinic", "agent": "scheduler"}
            assert sidecar.get_metric("findings_total", **labels) == 1
        names = ("spans_received_total", "sessions_evaluated_total", "sessions_open", "tool_failures_total")
        assert [sidecar.get_metric(name) for name in names] == [12, 1, 0, 3]
        [received] = endpoint.received
        event = Webhook(SECRET).verify(received.body, received.headers)
        assert event["data"]["id"] == session["findings"][0]["id"]
        assert [fetch_url(url)[0] for url in (event["data"]["url"], f"{sidecar.metrics}/readyz")] == [200, 200]

        sidecar.process.terminate()
        assert sidecar.process.wait(TIMEOUT_SECONDS) == 0
    assert "PRIVATE" not in sidecar.log.read_text() + received.body.decode()
    assert f"OTEL_EXPORTER_OTLP_ENDPOINT={sidecar.http}" in sidecar.banner


def test_late_turn_reopens_session_without_duplicate_webhook(tmp_path, endpoint):
    with Sidecar(tmp_path, quiet_window="300ms", webhooks=[{"url": endpoint.url}]) as sidecar:
        for spans, trace in ((4, build_critical_trace("s")), (5, Trace("s"))):
            sidecar.send(serialize_request(trace.spans))
            assert sidecar.wait_for_evaluation("s")["spans"] == spans
        sidecar.send(serialize_request(build_critical_trace("marker").spans))
        wait_until(lambda: len(endpoint.events) > 1)
        assert [event["data"]["session_id"] for event in endpoint.events] == ["s", "marker"]
        assert sidecar.get_metric("sessions_evaluated_total") == sidecar.get_metric("findings_total") == 2


def test_sigkill_loses_no_acknowledged_spans(tmp_path, endpoint):
    rng, acknowledged = random.Random(9), []
    sidecar = Sidecar(tmp_path, quiet_window="50ms", webhooks=[{"url": endpoint.url}])
    for run_index in range(3):
        # In the second run the endpoint stalls, so that webhooks are in flight at the kill.
        endpoint.answering.clear() if run_index == 1 else endpoint.answering.set()
        with sidecar, suppress(OSError):
            for number in range(2000):
                sidecar.send(serialize_request(build_critical_trace(f"s{run_index}-{number}").spans))
                acknowledged.append(f"s{run_index}-{number}")
                if number == 0:
                    threading.Timer(rng.uniform(0.2, 0.5), sidecar.process.kill).start()
    with sidecar:
        wait_until(lambda: not sidecar.get_metric("sessions_open") and not sidecar.get_metric("webhook_backlog"))
        sessions = [sidecar.get_session(session_id) for session_id in acknowledged]
    assert {(session["state"], session["spans"], session["findings"][0]["count"]) for session in sessions} == {
        ("evaluated", 4, 3)
    }
    ids = {(received.json["data"]["session_id"], received.headers["webhook-id"]) for received in endpoint.received}
    assert len(ids) == len(dict(ids))
    assert dict(ids).keys() >= set(acknowledged)


@pytest.mark.parametrize("flag", ["--grpc", "--http", "--metrics", "--ui"])
@pytest.mark.slow
def test_serve_reports_port_in_use_on_one_line(tmp_path, flag):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as occupied_socket:
        address = f"127.0.0.1:{occupied_socket.getsockname()[1]}"
        result = run_sidelong("serve", *FREE_PORTS, flag, address, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (
        2,
        f"error: cannot listen on {address} ({flag}): the port is in use\n",
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--db", "missing/x.db"], "missing/x.db: No such file or directory"),
        (["--db", "."], "it is a directory"),
        (["--db", "notes.txt"], "file is not a database"),
        (["--quiet-window", "soon"], "--quiet-window: expected a duration"),
        (["--ui", "0.0.0.0:0"], "set ui_token"),
    ],
)
@pytest.mark.slow
def test_serve_reports_startup_error_on_one_line(tmp_path, flags, cause):
    (tmp_path / "notes.txt").write_text("Not a database. " * 20)
    result = run_sidelong("serve", *FREE_PORTS, *flags, cwd=tmp_path)
    [line] = result.stderr.splitlines()
    assert (result.returncode, cause in line) == (2, True)


def test_api_checks_host_and_token(tmp_path):
    with Sidecar(tmp_path) as sidecar:
        url = f"{sidecar.ui}/api/sessions/unknown"
        assert [fetch_url(url)[0], fetch_url(url, headers={"Host": "elsewhere.test"})[0]] == [404, 403]
        assert fetch_url(f"{sidecar.metrics}/api/sessions/unknown")[0] == 404
    with Sidecar(tmp_path, env={"SIDELONG_UI_TOKEN": "open-sesame"}) as sidecar:
        url = f"{sidecar.ui}/api/sessions/unknown"
        assert [fetch_url(url)[0], fetch_url(url, headers={"Authorization": "Bearer open-sesame"})[0]] == [401, 404]


def test_demo_prints_findings_and_leaves_no_files(tmp_path):
    result = run_sidelong("demo", cwd=tmp_path)
    assert (result.returncode, result.stderr, list(tmp_path.iterdir())) == (0, "", [])
    for expected in ("clinic", "helpdesk", "delivery", "critical[retry_loop]", "warn[redundancy]", "warn[error]"):
        assert expected in result.stdout
    assert "version: 31% of 1.5.0, 0% of 1.4.0" in result.stdout and "+Keep the customer happy" in result.stdout
