"""From the start of `sidelong serve` until it is ready, and its idle memory: `python -m benchmarks.start_up`.

The bytecode is compiled, as in an installed wheel. The first start creates the database, and the second opens it. A
request that is sent as soon as the process is ready waits for the compilation of the secret scanner.
"""

import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import table
from benchmarks.table import Rows
from testkit.process import Sidecar, fetch_url
from testkit.spans import Trace, serialize_request

_IDLE_SECONDS = 2


def _measure_start(directory: Path, bytecode_directory: str) -> dict[str, float]:
    started = time.monotonic()
    with Sidecar(directory, env={"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode_directory}) as sidecar:
        assert fetch_url(f"{sidecar.metrics}/readyz")[0] == 200
        wall_seconds, process = time.monotonic() - started, psutil.Process(sidecar.process.pid)
        sidecar.send(serialize_request(Trace("first").spans))
        acknowledged_seconds, cpu_seconds = time.monotonic() - started, sum(process.cpu_times()[:2])
        time.sleep(_IDLE_SECONDS)
        return {
            "Ready, s": wall_seconds,
            "First acknowledgement, s": acknowledged_seconds,
            "CPU, s": cpu_seconds,
            "Idle MB": process.memory_info().rss / 1e6,
        }


def measure_serve() -> Rows:
    with tempfile.TemporaryDirectory() as bytecode_directory:
        with tempfile.TemporaryDirectory() as directory:
            _measure_start(Path(directory), bytecode_directory)
        with tempfile.TemporaryDirectory() as directory:
            for label in ("A new database", "An existing database"):
                yield label, _measure_start(Path(directory), bytecode_directory)


if __name__ == "__main__":
    table.run_benchmark(__doc__, [measure_serve], runs=5)
