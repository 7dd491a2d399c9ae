"""Measures the CPU time and disk that a server spends on traffic, in yardsticks of the same run."""

import contextlib
import re
import sqlite3
import statistics
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.traffic import Traffic
from testkit.process import COMMAND

TIMEOUT_SECONDS = 600
_MIN_YARDSTICK_SECONDS = 0.25


def measure_yardstick(bodies: list[bytes]) -> float:
    """Seconds per span to parse `bodies` with the stock protobuf classes and build a dict of each span's attributes."""
    span_count, started = 0, time.thread_time()
    while time.thread_time() - started < _MIN_YARDSTICK_SECONDS:
        for body in bodies:
            for by_resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                for by_scope in by_resource.scope_spans:
                    for span in by_scope.spans:
                        {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}
                        span_count += 1
    return (time.thread_time() - started) / span_count


class Server(ABC):
    """Processes that receive traffic. Measurements include their descendants."""

    pids: list[int]

    @abstractmethod
    def send(self, traffic: Traffic, client: int, clients: int) -> None:
        """Send the requests of client number `client` out of `clients`, one at a time."""

    @abstractmethod
    def wait_until_processed(self, traffic: Traffic) -> None:
        """Raises AssertionError if any of `traffic` is missing."""

    @abstractmethod
    def get_disk_bytes(self) -> int: ...

    def process_traffic(self, traffic: Traffic, clients: int = 1) -> None:
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(lambda client: self.send(traffic, client, clients), range(clients)))
        self.wait_until_processed(traffic)

    def list_processes(self) -> list[psutil.Process]:
        return [
            process for root in map(psutil.Process, self.pids) for process in (root, *root.children(recursive=True))
        ]

    def get_cpu_seconds(self) -> float:
        """Includes children that have exited."""
        return sum(sum(times[:4]) for times in self.query_processes("cpu_times"))

    def get_resident_megabytes(self) -> float:
        return sum(memory.rss for memory in self.query_processes("memory_info")) / 1e6

    def query_processes(self, method_name: str) -> Iterator:
        for process in self.list_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                yield getattr(process, method_name)()


class Cost(NamedTuple):
    """Per span."""

    cpu_seconds: float
    wall_seconds: float
    disk_bytes: float
    yardstick: float

    @property
    def yardsticks(self) -> float:
        return self.cpu_seconds / self.yardstick

    @property
    def figures(self) -> dict[str, float]:
        return {
            "Yardsticks": self.yardsticks,
            "µs a span": self.cpu_seconds * 1e6,
            "Yardstick, µs": self.yardstick * 1e6,
            "Disk bytes a span": self.disk_bytes,
        }


def measure_cost(server: Server, traffic: Traffic, clients: int = 1) -> Cost:
    """From the first byte sent until processing ends, including the server's idle overhead."""

    def read_meters() -> tuple[float, float, int]:
        return server.get_cpu_seconds(), time.monotonic(), server.get_disk_bytes()

    first_yardstick, before = measure_yardstick(traffic.reference), read_meters()
    server.process_traffic(traffic, clients)
    per_span = [(end - start) / traffic.spans for start, end in zip(before, read_meters(), strict=True)]
    return Cost(*per_span, statistics.mean([first_yardstick, measure_yardstick(traffic.reference)]))


def wait_until(condition, interval: float = 0.25) -> None:
    """The default `interval` is long because polling costs the server CPU time."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {TIMEOUT_SECONDS} s"
        time.sleep(interval)


def get_peak_megabytes(pid: int) -> float:
    """The highest resident memory of the process so far. Linux only."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def query_sqlite(file: Path, query: str) -> int:
    with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=60)) as connection:
        return connection.execute(query).fetchone()[0]


def get_sqlite_size(file: Path) -> int:
    """The size of `file` after a checkpoint of its write-ahead log."""
    return query_sqlite(file, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")


# A child inherits its parent's peak memory, so a small intermediate process starts it.
_METER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
"""


class CommandUsage(NamedTuple):
    output: str
    cpu_seconds: float
    wall_seconds: float
    megabytes: float


def measure_command(directory: Path, *arguments: object, status: int = 0) -> CommandUsage:
    """Raises AssertionError unless the command exits with `status`."""
    started = time.monotonic()
    command = [sys.executable, "-S", "-c", _METER, *COMMAND, *map(str, arguments)]
    run = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    output, _, meters = run.stdout.rstrip().rpartition("\n")
    exit_status, cpu_seconds, megabytes = map(float, meters.split())
    assert exit_status == status, run.stderr + output[-1000:]
    return CommandUsage(output, cpu_seconds, time.monotonic() - started, megabytes)
