"""Sidelong beside other servers that take agents' spans, on the same traffic: `python -m benchmarks.peers`.

Only Sidelong runs detectors here; the others store. Each server starts on an empty database, is left to settle, and
takes a few sessions to warm up. Then its whole process tree is measured until every span is stored. Memory is the sum
of the tree's resident sets. The first run installs the peers with uv, in `~/.cache/sidelong-peers`. With
`--directory`, the traffic is real conversations.
"""

import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from benchmarks import real_workload, table
from benchmarks.measurement import Server, measure_cost, wait_until
from benchmarks.peer_servers import Agentevals, Mlflow, Peer, Phoenix
from benchmarks.real_traffic import create_server
from benchmarks.sidelong_server import SidelongServer
from benchmarks.table import Rows
from benchmarks.traffic import build_recorded_traffic, build_traffic

_WARM_UP_SESSIONS = 4
_MAX_IDLE_CPU_FRACTION = 0.1


def _is_idle(server: Server) -> bool:
    before = server.get_cpu_seconds()
    time.sleep(2)
    return (server.get_cpu_seconds() - before) / 2 < _MAX_IDLE_CPU_FRACTION


def _measure_conversations(server: Server, sessions: int, seed: int, directory: str) -> dict[str, float | None]:
    requests = real_workload.generate_conversations(sessions, Path(directory), seed)
    cost = measure_cost(server, build_recorded_traffic(requests, sessions))
    return cost.figures | {"Resident MB": server.get_resident_megabytes(), "Disk bytes a span": cost.disk_bytes or None}


def _measure_figures(
    server_context: SidelongServer | Peer, sessions: int, seed: int, directory: str
) -> dict[str, float | None]:
    started = time.monotonic()
    with server_context as server:
        ready_after = time.monotonic() - started
        wait_until(lambda: _is_idle(server), interval=0)
        idle = server.get_resident_megabytes()
        server.process_traffic(build_traffic(_WARM_UP_SESSIONS, 8, seed))
        if directory:
            return _measure_conversations(server, sessions, seed, directory)
        large = measure_cost(server, build_traffic(sessions, 512, seed + 1))
        small = measure_cost(server, build_traffic(sessions, 8, seed + 2))
    return {
        "Yardsticks, 512 spans a request": large.yardsticks,
        "Yardsticks, 8 spans a request": small.yardsticks,
        "Start to ready, s": ready_after,
        "Idle MB": idle,
        "Disk bytes a span": (large.disk_bytes + small.disk_bytes) / 2 or None,
    }


def measure_sidelong(sessions: int, seed: int, directory: str) -> Rows:
    server = create_server() if directory else SidelongServer()
    yield f"Sidelong {metadata.version('sidelong')}", _measure_figures(server, sessions, seed, directory)


def _build_case(peer_class: type[Peer]) -> Callable[..., Rows]:
    def measure_peer(sessions: int, seed: int, directory: str) -> Rows:
        peer_class.install()
        yield (
            peer_class.label.format(version=peer_class.version),
            _measure_figures(peer_class(), sessions, seed, directory),
        )

    measure_peer.__name__ = peer_class.name
    return measure_peer


if __name__ == "__main__":
    table.run_benchmark(
        __doc__,
        [measure_sidelong, *map(_build_case, (Agentevals, Mlflow, Phoenix))],
        sessions=160,
        seed=1,
        directory="",
    )
