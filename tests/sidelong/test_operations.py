"""Reloading, a full disk, and backups, against the real process."""

import resource
import signal
import sqlite3
from contextlib import closing

import psutil
import pytest

from testkit import databases
from testkit.process import Sidecar, wait_until
from testkit.spans import build_critical_trace, build_request, serialize_request
from tests.support.transports import TRANSPORTS, HttpTransport


def reload_sidecar(sidecar, **config):
    reload_count = sidecar.log.read_text().count("reloaded")
    sidecar.configure(**config)
    sidecar.process.send_signal(signal.SIGHUP)
    wait_until(lambda: sidecar.log.read_text().count("reloaded") > reload_count)


def test_sighup_loads_valid_config_and_ignores_invalid_config(tmp_path, endpoint):
    with Sidecar(tmp_path, "--quiet-window", "100ms") as sidecar:
        sidecar.send(serialize_request(build_critical_trace("before").spans))
        sidecar.wait_for_evaluation("before")
        reload_sidecar(
            sidecar, webhooks=[{"url": endpoint.url}], receiver={"token": "new"}, metric_labels={"flow": "app.flow"}
        )
        assert "metric_labels" in sidecar.log.read_text()
        reload_sidecar(sidecar, webhoks=[])
        assert sidecar.get_metric("config_last_reload_successful") == 0
        assert "did you mean webhooks?" in sidecar.log.read_text()

        export_request = build_request(build_critical_trace("after").spans)
        assert [HttpTransport(sidecar).export(export_request, token=token).outcome for token in (None, "new")] == [
            "unauthorized",
            "ok",
        ]
        wait_until(lambda: sidecar.get_metric("webhook_deliveries_total"))
        assert [event["data"]["session_id"] for event in endpoint.events] == ["after"]
        reload_sidecar(sidecar)
        assert "it is empty" in sidecar.log.read_text()
        assert HttpTransport(sidecar).export(export_request).outcome == "unauthorized"
        reload_sidecar(sidecar, max_wait="1m")
        assert (sidecar.get_metric("config_last_reload_successful"), sidecar.get_metric("findings_total")) == (1, 2)
    assert "keeping content for 14 days and metadata for 90" in sidecar.log.read_text()


def test_full_disk_returns_retryable_error_without_corruption(tmp_path):
    with Sidecar(tmp_path, quiet_window="100ms") as sidecar:
        process = psutil.Process(sidecar.process.pid)
        sidecar.send(serialize_request(build_critical_trace("before").spans))
        process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))  # The log cannot be written either.
        responses = [
            transport(sidecar).export(build_request(build_critical_trace("during").spans)) for transport in TRANSPORTS
        ]
        assert {(response.outcome, response.sets_retry_delay) for response in responses} == {("unavailable", False)}
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        sidecar.send(serialize_request(build_critical_trace("after").spans))
        assert [sidecar.wait_for_evaluation(key)["spans"] for key in ("before", "after")] == [4, 4]
        # The retry buffer stores the refused requests too.
        wait_until(lambda: (sidecar.get_session("during") or {}).get("spans") == 4 * len(TRANSPORTS))
    with closing(sqlite3.connect(sidecar.db)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.slow
def test_online_backup_restores_sessions_and_pending_webhooks(tmp_path, endpoint, each_database):
    endpoint.status, config = 500, {"quiet_window": "100ms", "webhooks": [{"url": endpoint.url}]}
    with Sidecar(tmp_path, **config) as sidecar:
        sidecar.send(serialize_request(build_critical_trace("s").spans))
        original = sidecar.wait_for_evaluation("s")
        wait_until(lambda: sidecar.get_metric("webhook_deliveries_total", outcome="retried"))
        if server := databases.in_use:
            server.run(
                "pg_dump", "-Fc", "-n", server.get_schema(tmp_path), "-f", "backup", f"{server.base_url}/postgres"
            )
        else:
            with closing(sqlite3.connect(sidecar.db)) as connection:
                connection.execute("VACUUM INTO ?", [str(tmp_path / "backup")])
    if server:
        server.execute_sql(tmp_path, f"DROP SCHEMA {server.get_schema(tmp_path)} CASCADE")
        server.run("pg_restore", "-d", f"{server.base_url}/postgres", "backup")
    else:
        for file in tmp_path.glob("sidelong.db*"):
            file.unlink()
        (tmp_path / "backup").rename(sidecar.db)
    endpoint.status = 200
    with sidecar:
        assert sidecar.get_session("s") == original
        wait_until(lambda: endpoint.events)
        sidecar.send(serialize_request(build_critical_trace("next").spans))
        assert sidecar.wait_for_evaluation("next")["spans"] == 4
