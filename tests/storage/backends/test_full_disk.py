"""The real process on a small, full tmpfs, and on a PostgreSQL server that rejects writes."""

import random
import shutil
from contextlib import contextmanager

import pytest

from testkit import databases
from testkit.disks import fill_disk, mount_tmpfs
from testkit.process import Sidecar, fetch_url, run_sidelong, wait_until
from testkit.spans import Trace, build_critical_trace, serialize_request


@pytest.fixture
def small_disk():
    with mount_tmpfs(12) as directory:
        yield directory


@pytest.fixture
def sidecar(tmp_path, small_disk, monkeypatch):
    monkeypatch.setattr(databases, "get_database_url", lambda _: str(small_disk / "sidelong.db"))
    return Sidecar(tmp_path, quiet_window="100ms")


def export_session(sidecar, session_id, size=100_000):
    """Returns the HTTP status."""
    trace = Trace(session_id, attributes={"user.id": "u-1"})
    trace.add_span("step", {"payload": random.Random(trace.id).randbytes(size // 2).hex(" ", 3)})
    return fetch_url(
        f"{sidecar.http}/v1/traces", serialize_request(trace.spans), {"Content-Type": "application/x-protobuf"}
    )[0]


def export_until_rejected(sidecar, get_session_id="s{}".format):
    """Returns how many exports were accepted."""
    return next(index for index in range(300) if export_session(sidecar, get_session_id(index)) == 503)


def get_health(sidecar):
    return fetch_url(f"{sidecar.metrics}/readyz")[0], sidecar.get_metric("database_up")


def assert_recovers(sidecar):
    wait_until(lambda: get_health(sidecar) == (200, 1))
    sidecar.send(serialize_request(build_critical_trace("after").spans))
    assert sidecar.wait_for_evaluation("after")["findings"]


def run_forget(sidecar, *arguments):
    result = run_sidelong(
        "forget", *arguments, "--db", databases.get_database_url(sidecar.directory), cwd=sidecar.directory
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("get_session_id", ["s{}".format, lambda _: "large"], ids=["many sessions", "one session"])
@pytest.mark.slow
def test_forget_frees_disk_filled_by_spans(sidecar, small_disk, get_session_id):
    with sidecar:
        assert export_until_rejected(sidecar, get_session_id) > 50
        assert [get_health(sidecar) for _ in range(3)] == [(503, 0)] * 3
        wait_until(lambda: sidecar.get_session(get_session_id(0))["state"] == "evaluated")
        run_forget(sidecar, "--attribute", "user.id=u-1")
        assert_recovers(sidecar)
        assert export_until_rejected(sidecar) > 30


@pytest.mark.parametrize("stop", ["kill", "terminate"])
@pytest.mark.slow
def test_retention_frees_full_disk_after_restart(sidecar, small_disk, stop):
    with sidecar:
        export_until_rejected(sidecar)
        getattr(sidecar.process, stop)()
        sidecar.process.wait()
    fill_disk(small_disk)
    with sidecar:
        assert get_health(sidecar) == (503, 0)
        assert sidecar.get_session("s0")["spans"] == 2
    sidecar.configure(quiet_window="100ms", retention={"content": "2s"})
    with sidecar:
        assert_recovers(sidecar)


def test_readiness_fails_while_another_program_fills_disk(sidecar, small_disk):
    with sidecar:
        assert [export_session(sidecar, session_id) for session_id in ("kept", "erased")] == [200, 200]
        fill_disk(small_disk)
        export_until_rejected(sidecar)
        assert get_health(sidecar) == (503, 0)
        assert run_forget(sidecar, "erased") == "erased\nErased 1 session.\n"
        (small_disk / "filler").unlink()
        assert_recovers(sidecar)
        assert (sidecar.get_session("kept")["spans"], sidecar.get_session("erased")) == (2, None)


@contextmanager
def start_with_dedicated_postgres(directory, monkeypatch):
    with databases.run_postgres() as server:
        monkeypatch.setattr(databases, "in_use", server)
        with Sidecar(directory, quiet_window="100ms") as sidecar:
            yield server, sidecar


def test_readiness_fails_while_postgres_is_read_only_or_full(tmp_path, small_disk, monkeypatch):
    with start_with_dedicated_postgres(tmp_path, monkeypatch) as (server, sidecar):
        for value, expected_health in (("on", (503, 0)), ("off", (200, 1))):
            server.write_file("postgresql.auto.conf", f"default_transaction_read_only = {value}\n".encode())
            server.run("pg_ctl", "-D", "data", "reload")
            wait_until(lambda expected=expected_health: get_health(sidecar) == expected)
        (tablespace := small_disk / "tablespace").mkdir(0o700)
        shutil.chown(tablespace, "postgres")
        server.run("psql", "-c", f"CREATE TABLESPACE small LOCATION '{tablespace}'", f"{server.base_url}/postgres")
        server.execute_sql(tmp_path, "ALTER TABLE chunks SET TABLESPACE small")
        fill_disk(small_disk)
        export_until_rejected(sidecar)
        assert get_health(sidecar) == (503, 0)
        (small_disk / "filler").unlink()
        assert_recovers(sidecar)
