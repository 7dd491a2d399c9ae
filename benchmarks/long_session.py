"""The CPU time of one more turn in a long session, against one in a short session: `python -m benchmarks.long_session`.

Each turn is sent alone, and evaluated before the next. The CPU time that the idle process spends is subtracted.
"""

import time
from collections.abc import Iterable
from dataclasses import replace

from benchmarks import table, workload
from benchmarks.measurement import query_sqlite, wait_until
from benchmarks.sidelong_server import SidelongServer
from benchmarks.table import Rows
from benchmarks.traffic import build_traffic, copy_traffic, edit_spans, join_sessions, send_http

_TURNS_PER_CONVERSATION = 2
_SPANS_PER_TURN = workload.SPANS_PER_SESSION // _TURNS_PER_CONVERSATION
_MEASURED_CONVERSATIONS = 45
_TURNS_PER_ROUND = 10
_SHORT_SESSION_CONVERSATIONS = (1, 5)
_IDLE_SECONDS = 10


def _measure_turns(server: SidelongServer, bodies: Iterable[bytes], idle_load: float) -> float:
    """Returns the CPU seconds of all `bodies`. It polls the database file, since a scrape costs CPU time."""
    start_cpu_seconds, start_time = server.get_cpu_seconds(), time.monotonic()
    for body in bodies:
        send_http(server.sidecar, [body])
        wait_until(lambda: not query_sqlite(server.sidecar.db, "SELECT count(*) FROM open_sessions"), interval=0.02)
    idle_seconds = idle_load * (time.monotonic() - start_time)
    return server.get_cpu_seconds() - start_cpu_seconds - idle_seconds


def _measure_idle_load(server: SidelongServer) -> float:
    start_cpu_seconds = server.get_cpu_seconds()
    time.sleep(_IDLE_SECONDS)
    return (server.get_cpu_seconds() - start_cpu_seconds) / _IDLE_SECONDS


def measure_turn(sessions: int, seed: int) -> Rows:
    """`sessions` conversations are joined into the long session."""
    history = join_sessions(build_traffic(sessions, 512, seed), sessions)
    turns = build_traffic(_MEASURED_CONVERSATIONS, _SPANS_PER_TURN, seed + 1)
    cases = {
        f"A turn in a session of {size * _TURNS_PER_CONVERSATION} turns": copy_traffic(
            join_sessions(turns, size), f"short{size}"
        )
        for size in _SHORT_SESSION_CONVERSATIONS
    }
    long_label = f"One more turn after {sessions * _TURNS_PER_CONVERSATION:,}"
    cases[long_label] = join_sessions(turns, _MEASURED_CONVERSATIONS)  # It has the session id of `history`.
    with SidelongServer(quiet_window=0.01) as server:
        server.process_traffic(replace(history, faulty=None))
        idle_load = _measure_idle_load(server)
        costs = dict.fromkeys(cases, 0.0)
        for start in range(0, len(turns.bodies), _TURNS_PER_ROUND):  # Interleaved, since the machine's load varies.
            for label, traffic in cases.items():
                bodies = traffic.bodies[start : start + _TURNS_PER_ROUND]
                costs[label] += _measure_turns(server, bodies, idle_load) / len(turns.bodies)
        assert query_sqlite(server.sidecar.db, "SELECT max(spans) FROM sessions") == history.spans + turns.spans
    for label, cpu_seconds in costs.items():
        yield label, {"CPU, ms": cpu_seconds * 1000, "The long session against it": costs[long_label] / cpu_seconds}


def measure_single_trace(sessions: int, seed: int) -> Rows:
    """`sessions` conversations are joined into one trace. Its last request is sent after the others are evaluated."""
    joined = join_sessions(build_traffic(sessions, 512, seed), sessions)
    traffic = edit_spans(joined, lambda span: setattr(span, "trace_id", b"\1" * 16))
    with SidelongServer(turn_timeout=2) as server:
        send_http(server.sidecar, traffic.bodies[:-2])
        _measure_turns(server, traffic.bodies[-2:-1], 0)
        cpu_seconds = _measure_turns(server, traffic.bodies[-1:], 0)
        assert query_sqlite(server.sidecar.db, "SELECT spans FROM sessions") == traffic.spans
        figures = {"CPU, ms": cpu_seconds * 1000, "Peak MB": server.get_peak_megabytes()}
    yield f"The last request of a trace of {traffic.spans:,} spans", figures


if __name__ == "__main__":
    table.run_benchmark(__doc__, [measure_turn, measure_single_trace], sessions=6250, seed=1)
