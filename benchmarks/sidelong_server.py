"""`sidelong serve` as a server to measure, with default settings but for a short quiet window."""

import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from benchmarks.measurement import Server, get_peak_megabytes, get_sqlite_size, wait_until
from benchmarks.traffic import Traffic
from testkit.process import Sidecar
from testkit.spans import serialize_request

SHORT_QUIET_WINDOW = 0.1  # For wall-time measurements, which include the window.


class SidelongServer(Server):
    def __init__(self, *flags: str, replicas: int = 1, quiet_window: float = 2, **config: object) -> None:
        self.quiet_window = quiet_window
        self._flags, self._replicas, self._config = flags, replicas, config | {"quiet_window": quiet_window}
        self._expected: Counter[str] = Counter()
        self._checks_errors = True

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            directories = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(self._replicas)]
            self.sidecars = [
                stack.enter_context(Sidecar(directory, *self._flags, **self._config)) for directory in directories
            ]
            for sidecar in self.sidecars:  # Waits for the end of start-up, which compiles the secret scanner.
                sidecar.send(serialize_request([]))
            self._stack = stack.pop_all()
        self.sidecar, self.pids = self.sidecars[0], [sidecar.process.pid for sidecar in self.sidecars]
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def sum_counter(self, counter: str, **labels: str) -> float:
        return sum(sidecar.get_metric(f"{counter}_total", **labels) or 0 for sidecar in self.sidecars)

    def send(self, traffic: Traffic, client: int = 0, clients: int = 1) -> None:
        if client == 0:
            self._expected.update(spans=traffic.spans, sessions=traffic.sessions, errors=traffic.faulty or 0)
            self._checks_errors &= traffic.faulty is not None
        traffic.export(self.sidecars[client % len(self.sidecars)], traffic.bodies[client::clients])

    def wait_until_processed(self, traffic: Traffic) -> None:
        time.sleep(self.quiet_window)
        self.drain()

    def drain(self) -> None:
        """Wait until no session is open, and check the outcome of all that was sent."""
        wait_until(lambda: self.sidecar.get_metric("sessions_open") == 0, interval=1)  # A scrape costs CPU time.
        actual = Counter(
            spans=self.sum_counter("spans_received"),
            sessions=self.sum_counter("sessions_evaluated"),
            errors=self.sum_counter("findings", detector="error") if self._checks_errors else self._expected["errors"],
            crashes=self.sum_counter("evaluation_errors"),
        )
        assert actual == self._expected, (actual, self._expected)

    def get_peak_megabytes(self) -> float:
        """Of the first replica."""
        return get_peak_megabytes(self.pids[0])

    def get_disk_bytes(self) -> int:
        return get_sqlite_size(self.sidecar.db)
