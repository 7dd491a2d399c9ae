"""A replica that receives SIGSTOP while it holds a session's locks, beside one that keeps running."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import psycopg

from benchmarks.survive.faults import build_config, start_sidecar, use_postgres
from benchmarks.survive.ledger import PROTOBUF, Ledger
from storage.leases import LEASE_SECONDS
from testkit.process import Sidecar, fetch_url, wait_until
from testkit.spans import Trace, serialize_request

_SESSION_ID = "shared"
_PAYLOAD_COUNT, _PAYLOAD_BYTES = 100, 100_000  # Random, so that the INSERT does not fit in the socket's buffers.
# The replica is stopped while a lock on the table blocks it. Once the lock is released, the server is in the state.
_TABLES_BY_STATE = {"active": "chunks", "idle in transaction": "traces"}
_SELECT_LOCK_HOLDER = (
    "SELECT 1 FROM pg_stat_activity JOIN pg_locks USING (pid) WHERE application_name = 'frozen' AND state = %s "
    "AND wait_event = %s AND locktype = 'advisory' AND mode = 'ExclusiveLock'"
)


def _send_large_turn(sidecar: Sidecar) -> int:
    """Return the HTTP status."""
    trace = Trace(_SESSION_ID)
    rng = random.Random(trace.id)
    for _ in range(_PAYLOAD_COUNT):
        trace.add_span("step", {"payload": rng.randbytes(_PAYLOAD_BYTES // 2).hex(" ", 3)})
    return fetch_url(f"{sidecar.http}/v1/traces", serialize_request(trace.spans), PROTOBUF)[0]


def _measure_delays(ledger: Ledger) -> tuple[float, float]:
    """Return the seconds that a request of the locked session takes, and the most that any other takes meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        started, delays = time.monotonic(), []
        request = pool.submit(ledger.sidecar.send, serialize_request(Trace(_SESSION_ID).spans))
        while not request.done():
            sent_at = time.monotonic()
            assert ledger.send(), "another session's request was rejected"
            delays.append(time.monotonic() - sent_at)
            time.sleep(0.05)
        request.result()
    return time.monotonic() - started, max(delays)


def _freeze_in_state(ledger: Ledger, frozen: Sidecar, monitor: psycopg.Connection, state: str) -> str:
    def wait_for_lock_holder(expected_state: str, wait_event: str) -> None:
        def find_lock_holder() -> object:
            monitor.execute("SELECT pg_stat_clear_snapshot()")
            return monitor.execute(_SELECT_LOCK_HOLDER, [expected_state, wait_event]).fetchone()

        wait_until(find_lock_holder)

    process = psutil.Process(frozen.process.pid)
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        with monitor.transaction():
            monitor.execute(f"LOCK TABLE {_TABLES_BY_STATE[state]} IN SHARE MODE")
            interrupted_request = pool.submit(_send_large_turn, frozen)
            wait_for_lock_holder("active", "relation")
            process.suspend()
            stack.callback(process.resume)
        wait_for_lock_holder(state, "ClientRead")
        session_delay, other_delay = _measure_delays(ledger)
    assert interrupted_request.result() == 503, "the replica acknowledged a request after its transaction was ended"
    assert 1 < session_delay < LEASE_SECONDS, f"the locked session waited for {session_delay:.1f} s"
    assert other_delay < 1, f"another session waited for {other_delay:.1f} s"
    return f"{state}: its session waited {session_delay:.1f} s, others at most {other_delay * 1000:.0f} ms"


def simulate_frozen_replica(directory: Path, scale: float) -> str:
    with (
        use_postgres() as postgres,
        start_sidecar(directory) as ledger,
        psycopg.connect(f"{postgres.base_url}/postgres", autocommit=True) as monitor,
    ):
        monitor.execute(f"SET search_path = {postgres.get_schema(directory)}")
        reports = []
        for state in _TABLES_BY_STATE:
            with Sidecar(directory, env={"PGAPPNAME": "frozen"}, **build_config(ledger.endpoint)) as frozen:
                reports.append(_freeze_in_state(ledger, frozen, monitor, state))
                frozen.send(serialize_request(Trace(_SESSION_ID).spans))
                ledger_report = ledger.wait_and_verify()
        return "; ".join([*reports, ledger_report])
