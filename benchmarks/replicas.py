"""The requests that replicas acknowledge with 5 ms to PostgreSQL and back: `python -m benchmarks.replicas`.

Each exporter sends requests of 8 spans, one at a time, so latency is the limit while the cores are not busy.
"""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import table
from benchmarks.delay_proxy import run_delay_proxy
from benchmarks.sidelong_server import SidelongServer
from benchmarks.table import Rows
from benchmarks.traffic import Traffic, build_traffic
from testkit.databases import run_postgres

_ROUND_TRIP_SECONDS = 0.005
_SPANS_PER_REQUEST = 8


def _measure_rate(traffic: Traffic, replica_count: int, client_count: int) -> tuple[float, float]:
    """Return the requests a second, and the percentage of a core that each replica used."""
    with run_postgres() as postgres, run_delay_proxy(postgres.port, _ROUND_TRIP_SECONDS) as port:
        url = f"{postgres.base_url}/postgres".replace(f":{postgres.port}/", f":{port}/")
        with SidelongServer("--db", url, replicas=replica_count) as server, ThreadPoolExecutor(client_count) as pool:
            started, cpu_before = time.monotonic(), server.get_cpu_seconds()
            list(pool.map(lambda client: server.send(traffic, client, client_count), range(client_count)))
            seconds, cpu_seconds = time.monotonic() - started, server.get_cpu_seconds() - cpu_before
            server.wait_until_processed(traffic)
    return len(traffic.bodies) / seconds, 100 * cpu_seconds / seconds / replica_count


def measure_replicas(sessions: int, seed: int, clients: int) -> Rows:
    traffic, first_rate = build_traffic(sessions, _SPANS_PER_REQUEST, seed), None
    for replica_count in (1, 2, 4):
        rate, cpu_percent = _measure_rate(traffic, replica_count, clients * replica_count)
        first_rate = first_rate or rate
        figures = {"Requests a second": rate, "Against one": rate / first_rate, "A replica's CPU, %": cpu_percent}
        yield f"{replica_count} × (one replica, {clients} sending)", figures


if __name__ == "__main__":
    table.run_benchmark(__doc__, [measure_replicas], sessions=200, seed=1, clients=1)
