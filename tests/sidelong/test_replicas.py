"""Real processes on one real PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from testkit import databases
from testkit.judges import ScriptedJudge
from testkit.process import FREE_PORTS, Sidecar, fetch_url, run_sidelong, wait_until
from testkit.spans import build_critical_trace, build_request, serialize_request
from tests.support.transports import TRANSPORTS


@pytest.fixture
def start_replicas(tmp_path, postgres, monkeypatch):
    monkeypatch.setattr(databases, "in_use", postgres)
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:

        def start_sidecars(count, **config):
            """Start them concurrently, on an empty database."""
            return list(pool.map(stack.enter_context, [Sidecar(tmp_path, **config) for _ in range(count)]))

        yield start_sidecars


def sum_metric(sidecars, name, **labels):
    return sum(sidecar.get_metric(name, **labels) or 0 for sidecar in sidecars)


def test_replicas_share_sessions_webhooks_and_budgets(start_replicas, endpoint):
    with ScriptedJudge() as judge:
        config = judge.build_config({"metric": "tools_error", "daily_budget": {"calls": 7}})
        sidecars = start_replicas(2, quiet_window="2s", webhooks=[{"url": endpoint.url}], **config)
        traces = [build_critical_trace(f"s{number}") for number in range(40)]
        for sidecar in sidecars:  # The first request waits for the secret scanner, at times beyond the quiet window.
            sidecar.send(serialize_request([]))
        with ThreadPoolExecutor(2) as pool:
            for trace in traces:  # Each replica gets half of every trace, and both get its first span.
                bodies = [serialize_request(trace.spans[index::2] + trace.spans[:1]) for index in range(2)]
                list(pool.map(Sidecar.send, sidecars, bodies))
        wait_until(
            lambda: sum_metric(sidecars, "scores_total") == 40 == sum_metric(sidecars, "webhook_deliveries_total")
        )
        assert len(judge.requests) == 7
    assert sum_metric(sidecars, "spans_received_total") == 160
    # Half of a trace has a finding of lower severity, if a stalled host lets its quiet window end.
    critical_count = sum_metric(sidecars, "findings_total", severity="critical")
    assert sum_metric(sidecars, "sessions_evaluated_total") == critical_count == 40
    assert sorted(event["data"]["session_id"] for event in endpoint.events) == sorted(trace.session for trace in traces)
    assert "hunter2" not in sidecars[0].banner + sidecars[0].log.read_text()


def test_second_replica_resends_in_flight_webhook_with_same_id(start_replicas, endpoint):
    config = {"quiet_window": "100ms", "webhooks": [{"url": endpoint.url}]}
    [first] = start_replicas(1, **config)
    endpoint.answering.clear()
    first.send(serialize_request(build_critical_trace("s").spans))
    wait_until(lambda: endpoint.received)
    first.kill()
    endpoint.answering.set()
    [second] = start_replicas(1, **config)
    wait_until(lambda: second.get_metric("webhook_deliveries_total", outcome="delivered"))
    assert [received.headers["webhook-id"] for received in endpoint.received[1:]] == [
        endpoint.received[0].headers["webhook-id"]
    ]


def test_database_outage_returns_retryable_error(start_replicas, postgres, endpoint):
    [sidecar] = start_replicas(1, quiet_window="1s", webhooks=[{"url": endpoint.url}])
    sidecar.send(serialize_request(build_critical_trace("before").spans))
    postgres.stop()
    try:
        responses = [
            transport(sidecar).export(build_request(build_critical_trace("during").spans)) for transport in TRANSPORTS
        ]
        assert {(response.outcome, response.sets_retry_delay) for response in responses} == {("unavailable", False)}
        assert [fetch_url(f"{sidecar.metrics}/{path}")[0] for path in ("readyz", "healthz")] == [503, 200]
        assert sidecar.get_metric("database_up") == 0
        failed_start = run_sidelong("serve", *FREE_PORTS, "--db", f"{postgres.base_url}/postgres")
        assert (failed_start.returncode, len(failed_start.stderr.splitlines()), "hunter2" in failed_start.stderr) == (
            2,
            1,
            False,
        )
    finally:
        postgres.start()
    wait_until(lambda: fetch_url(f"{sidecar.metrics}/readyz")[0] == 200)
    sidecar.send(serialize_request(build_critical_trace("after").spans))
    wait_until(lambda: {event["data"]["session_id"] for event in endpoint.events} == {"before", "during", "after"})


def test_serve_rejects_newer_schema_version(tmp_path, postgres, start_replicas):
    start_replicas(1)
    postgres.execute_sql(tmp_path, "INSERT INTO sidelong_versions VALUES (999)")
    assert "newer Sidelong" in run_sidelong("serve", *FREE_PORTS, "--db", postgres.get_url(tmp_path)).stderr
