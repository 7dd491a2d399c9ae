"""Faults against the real process, with a ledger of what it acknowledged: `python -m benchmarks.survive`."""

import argparse
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

import pytest

from benchmarks.survive import faults
from benchmarks.survive.frozen_replica import simulate_frozen_replica
from benchmarks.survive.overload import simulate_grpc_overload, simulate_overload

# These measure no speed, and most of them wait, so several run at once. The longest are first.
_CONCURRENT_TRIALS = (
    faults.simulate_crash_loop,
    faults.simulate_long_session,
    faults.simulate_kills,
    faults.simulate_many_names,
    faults.simulate_hanging_detector,
    faults.simulate_clock_jumps,
    faults.simulate_postgres_restart,
    faults.simulate_full_disk,
    faults.simulate_file_size_limit,
    faults.simulate_locked_database,
    faults.simulate_stalled_clients,
    faults.simulate_poison,
)
_SERIAL_TRIALS = (
    simulate_frozen_replica,
    simulate_overload,
    simulate_grpc_overload,
)
_TRIALS = {trial.__name__.removeprefix("simulate_"): trial for trial in (*_CONCURRENT_TRIALS, *_SERIAL_TRIALS)}


def _run_trial(name: str, scale: float) -> bool:
    """Prints the trial's row, and returns False if it failed."""
    started, has_passed = time.monotonic(), True
    with tempfile.TemporaryDirectory() as directory:
        try:
            report = _TRIALS[name](Path(directory), scale)
        except pytest.skip.Exception as skip:
            report = f"NOT RUN: {skip}"
        except Exception as error:
            traceback.print_exc()
            report, has_passed = f"FAILED: {error!r}", False
    print(f"| `{name}` | {report} | {time.monotonic() - started:.0f} s |", flush=True)
    return has_passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"of {', '.join(_TRIALS)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="of the kills, the overload's time and the names")
    options = parser.parse_args()
    names, run_trial = options.trials or list(_TRIALS), partial(_run_trial, scale=options.scale)
    with ProcessPoolExecutor(4) as pool:
        concurrent = pool.map(run_trial, [name for name in names if _TRIALS[name] in _CONCURRENT_TRIALS])
        serial = map(run_trial, [name for name in names if _TRIALS[name] in _SERIAL_TRIALS])
        return int(False in list(chain(concurrent, serial)))


if __name__ == "__main__":
    sys.exit(main())
