"""Faults around a running sidecar. Each trial returns a summary, or raises AssertionError."""

import random
import resource
import socket
import sqlite3
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks import real_workload
from benchmarks.measurement import get_peak_megabytes
from benchmarks.survive.ledger import PROTOBUF, Ledger
from storage.leases import LEASE_SECONDS
from testkit import databases
from testkit.disks import fill_disk, mount_tmpfs
from testkit.endpoint import Endpoint
from testkit.process import Sidecar, fetch_url, wait_until
from testkit.spans import Trace, serialize_request

_SHIFTED_CLOCK = """
import os, time
real, shift = time.time, os.path.join(os.path.dirname(__file__), "shift")
time.time = lambda: real() + float(os.readlink(shift))
"""
_RAISING_DETECTOR = """
from detectors.detector import detector

@detector("warn")
def failing_detector(session, context):
    "Raises on one session."
    if session.id == "poison":
        raise RuntimeError
    return []
"""
_KILLING_DETECTOR = _RAISING_DETECTOR.replace("raise RuntimeError", "import os; os.kill(os.getppid(), 9)")
_HANGING_DETECTOR = _RAISING_DETECTOR.replace('session.id == "poison"', "int(session.id[:8]) % 5 == 0").replace(
    "raise RuntimeError", "while True: pass"
)
_LONG_SESSION_STEPS = 1000
_MAX_LONG_SESSION_MEGABYTES = 300


def build_config(endpoint: Endpoint) -> dict[str, object]:
    return {"quiet_window": "200ms", "webhooks": [{"url": endpoint.url}]}


@contextmanager
def start_sidecar(directory: Path, **config: object) -> Iterator[Ledger]:
    with Endpoint() as endpoint, Sidecar(directory, **build_config(endpoint) | config) as sidecar:
        yield Ledger(sidecar, endpoint)


@contextmanager
def use_postgres() -> Iterator[databases.Postgres]:
    """For the sidecars that are created meanwhile."""
    with databases.run_postgres() as databases.in_use:
        try:
            yield databases.in_use
        finally:
            databases.in_use = None


def simulate_kills(directory: Path, scale: float) -> str:
    rng, kill_count = random.Random(9), max(1, round(10 * scale))
    with start_sidecar(directory) as ledger:
        for _ in range(kill_count):
            threading.Timer(rng.uniform(0.05, 1), ledger.sidecar.process.kill).start()
            with suppress(OSError):
                for _ in range(10_000):
                    ledger.send()
            ledger.sidecar.kill()
            ledger.sidecar.start()
        return f"{kill_count} × kill -9: {ledger.wait_and_verify()}"


def _send_through_outage(ledger: Ledger, fault: AbstractContextManager[None]) -> str:
    ledger.send_for(1)
    with fault:
        ledger.send_for(5)
    assert ledger.rejected_count, "no request was rejected during the fault"
    wait_until(ledger.send)
    return ledger.wait_and_verify()


def simulate_full_disk(directory: Path, scale: float) -> str:
    """Another program fills the filesystem of the database and the log, and takes all space that is freed."""

    @contextmanager
    def keep_disk_full(disk: Path) -> Iterator[None]:
        is_done = threading.Event()

        def fill_repeatedly() -> None:
            while not is_done.wait(0.05):
                with suppress(AssertionError):  # The sidecar has just freed space.
                    fill_disk(disk)

        with ThreadPoolExecutor(1) as pool:
            pool.submit(fill_repeatedly)
            try:
                yield
            finally:
                is_done.set()
        (disk / "filler").unlink()

    with mount_tmpfs(32) as disk, start_sidecar(disk) as ledger:
        return _send_through_outage(ledger, keep_disk_full(disk))


def simulate_file_size_limit(directory: Path, scale: float) -> str:
    @contextmanager
    def limit_file_size(process: psutil.Process) -> Iterator[None]:
        process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        yield
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    with start_sidecar(directory) as ledger:
        return _send_through_outage(ledger, limit_file_size(psutil.Process(ledger.sidecar.process.pid)))


def simulate_locked_database(directory: Path, scale: float) -> str:
    @contextmanager
    def hold_write_lock(path: Path) -> Iterator[None]:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    with start_sidecar(directory) as ledger:
        return _send_through_outage(ledger, hold_write_lock(ledger.sidecar.db))


def simulate_postgres_restart(directory: Path, scale: float) -> str:
    @contextmanager
    def stop_server(server: databases.Postgres) -> Iterator[None]:
        server.stop()
        yield
        server.start()

    with use_postgres() as postgres, start_sidecar(directory) as ledger:
        return _send_through_outage(ledger, stop_server(postgres))


def simulate_clock_jumps(directory: Path, scale: float) -> str:
    def shift_clock(seconds: int) -> None:
        (directory / "next").symlink_to(str(seconds))
        (directory / "next").replace(directory / "shift")

    (directory / "sitecustomize.py").write_text(_SHIFTED_CLOCK)
    shift_clock(0)
    with start_sidecar(directory, env={"PYTHONPATH": str(directory)}) as ledger:
        for seconds in (86400, -86400, -3600, 0):
            ledger.send_for(2)
            shift_clock(seconds)
        ledger.send_for(2)
        shift_clock(-7200)
        report = ledger.wait_and_verify(30)
        assert ledger.sidecar.log.read_text().count("the clock was set back") == 2
        return report


def simulate_stalled_clients(directory: Path, scale: float) -> str:
    head = b"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\n"
    prefixes = (b"", head, head + b"Content-Length: 1000000\r\n\r\n" + bytes(50_000))
    with start_sidecar(directory) as ledger, ExitStack() as stack:
        for url in (ledger.sidecar.http, ledger.sidecar.grpc):
            for prefix in prefixes * 100 if url == ledger.sidecar.http else [b"PRI * HTTP/2.0\r\n"] * 100:
                address = ("127.0.0.1", int(url.rpartition(":")[2]))
                stack.enter_context(socket.create_connection(address)).sendall(prefix)
        ledger.send_for(3)
        assert not ledger.rejected_count
        return f"400 stalled connections: {ledger.wait_and_verify()}"


def simulate_poison(directory: Path, scale: float) -> str:
    (directory / "failing_detector.py").write_text(_RAISING_DETECTOR)
    with start_sidecar(directory, detector_files=["failing_detector.py"], quiet_window="2s") as ledger:
        sidecar = ledger.sidecar
        sidecar.send(serialize_request(Trace("unreadable").spans))
        with closing(sqlite3.connect(sidecar.db)) as connection, connection:
            connection.execute("UPDATE chunks SET data = x'00'")
        sidecar.send(serialize_request(Trace("poison").spans))
        ledger.send_for(1)
        report = ledger.wait_and_verify()
        assert "could not be read" in str(sidecar.get_session("unreadable")["unchecked"])
        assert "raised RuntimeError" in str(sidecar.get_session("poison")["unchecked"])
        return f"both set aside with their reason: {report}"


def simulate_crash_loop(directory: Path, scale: float) -> str:
    """A session whose evaluation kills the process, as running out of memory does. It is restarted each time."""
    (directory / "failing_detector.py").write_text(_KILLING_DETECTOR)
    with start_sidecar(directory, detector_files=["failing_detector.py"], quiet_window="2s") as ledger:
        sidecar, crash_count = ledger.sidecar, 0
        ledger.send_for(0.5)
        sidecar.send(serialize_request(Trace("poison").spans))
        ledger.send_for(0.5)
        with suppress(subprocess.TimeoutExpired):
            while crash_count < 10:
                sidecar.process.wait(2 * LEASE_SECONDS)
                sidecar.kill()
                sidecar.start()
                crash_count += 1
        report = ledger.wait_and_verify()
        assert "set aside" in str(sidecar.get_session("poison")["unchecked"])
        return f"set aside after {crash_count} deaths: {report}"


def simulate_hanging_detector(directory: Path, scale: float) -> str:
    """A custom detector that never returns on one session in five."""
    (directory / "failing_detector.py").write_text(_HANGING_DETECTOR)
    with start_sidecar(directory, detector_files=["failing_detector.py"]) as ledger:
        ledger.send_for(3)
        stopped = time.monotonic()
        report = ledger.wait_and_verify(60)
        assert not ledger.rejected_count
        unchecked = ledger.sidecar.get_session(f"{ledger.acknowledged[0]}s1-0")["unchecked"]
        [reason] = [entry["reason"] for entry in unchecked if entry["detector"] == "failing_detector"]
        return f"unchecked ({reason}), caught up within {time.monotonic() - stopped:.0f} s: {report}"


def simulate_long_session(directory: Path, scale: float) -> str:
    """A coding session in which each of 1,000 model calls repeats the history, beside short sessions."""
    with start_sidecar(directory, quiet_window="2s") as ledger:
        sidecar, received_bytes = ledger.sidecar, 0
        for index, body in enumerate(real_workload.generate_coding_session(_LONG_SESSION_STEPS)):
            sidecar.send(body)
            received_bytes += len(body)
            if index % 10 == 0:
                ledger.send()
        report = ledger.wait_and_verify()
        detectors = [finding["detector"] for finding in sidecar.get_session("c1")["findings"]]
        assert "unbacked_claim" in detectors, "the false claim was not found"
        peak_megabytes = get_peak_megabytes(sidecar.process.pid)
        assert peak_megabytes < _MAX_LONG_SESSION_MEGABYTES, f"the process took {peak_megabytes:.0f} MB"
        return f"{received_bytes / 1e6:,.0f} MB received in {peak_megabytes:.0f} MB, its false claim found: {report}"


def simulate_many_names(directory: Path, scale: float) -> str:
    count = 1000 * max(1, round(20 * scale))
    with start_sidecar(directory) as ledger:
        sidecar, trace = ledger.sidecar, Trace("session @#@#@#@#", agent="agent @#@#@#@#")
        trace.add_tool_span("get_@#@#@#@#", {}, "fine")
        template = serialize_request(trace.spans).replace(trace.id, b"@#@#@#@#" * 2)
        for start in range(0, count, 1000):  # Protobuf messages join by concatenation.
            sent = b"".join(template.replace(b"@#@#@#@#", b"%08d" % number) for number in range(start, start + 1000))
            wait_until(lambda sent=sent: fetch_url(f"{sidecar.http}/v1/traces", sent, PROTOBUF)[0] == 200, 300)
        ledger.send()
        ledger.wait_and_verify(600)
        assert sidecar.get_metric("tool_calls_total") == count + 6
        size, memory = (
            len(fetch_url(f"{sidecar.metrics}/metrics")[2]),
            psutil.Process(sidecar.process.pid).memory_info().rss,
        )
        assert size < 10**6
        sizes = f"/metrics is {size / 1000:.0f} kB, memory {memory / 1e6:.0f} MB"
        return f"{count:,} names each of sessions, agents and tools: {sizes}"
