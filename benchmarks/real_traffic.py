"""Cost, peak memory and disk on `real_workload`: `python -m benchmarks.real_traffic --directory DIRECTORY`.

The yardstick is measured on the same traffic. Without `--directory`, only the coding session is measured.
"""

from collections.abc import Iterable
from pathlib import Path

from benchmarks import real_workload, table
from benchmarks.measurement import measure_cost
from benchmarks.sidelong_server import SidelongServer
from benchmarks.table import Rows
from benchmarks.traffic import build_recorded_traffic

_QUIET_WINDOW_SECONDS = 5  # Longer than the interval between two requests of a session, so that it is evaluated once.


def _measure_figures(server: SidelongServer, requests: Iterable[bytes], session_count: int) -> dict[str, float]:
    traffic = build_recorded_traffic(requests, session_count)
    cost = measure_cost(server, traffic)
    return cost.figures | {
        "Received MB": sum(map(len, traffic.bodies)) / 1e6,
        "Disk MB": cost.disk_bytes * traffic.spans / 1e6,
        "Peak MB": server.get_peak_megabytes(),
    }


def create_server() -> SidelongServer:
    return SidelongServer(quiet_window=_QUIET_WINDOW_SECONDS, turn_timeout=_QUIET_WINDOW_SECONDS)


def measure_conversations(sessions: int, directory: str, seed: int, **_: int) -> Rows:
    if directory:
        with create_server() as server:
            requests = real_workload.generate_conversations(sessions, Path(directory), seed)
            yield f"{sessions:,} conversations", _measure_figures(server, requests, sessions)


def measure_coding(steps: int, seed: int, **_: int | str) -> Rows:
    with create_server() as server:
        figures = _measure_figures(server, real_workload.generate_coding_session(steps, seed=seed), 1)
        assert server.sum_counter("findings", detector="unbacked_claim") == 1, "the false claim was not found"
        yield f"A coding session of {steps:,} steps", figures


if __name__ == "__main__":
    table.run_benchmark(
        __doc__, [measure_conversations, measure_coding], sessions=1000, steps=300, directory="", seed=1
    )
