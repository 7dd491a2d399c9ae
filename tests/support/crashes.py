"""Simulates a process that crashes while it evaluates a session."""

from contextlib import suppress

from storage.database import StorageError
from storage.leases import LEASE_SECONDS


class SimulatedCrashError(BaseException):
    """No handler catches it, so the database is left in the same state as after SIGKILL."""


def add_evaluation_hook(rig, monkeypatch, session_id, action):
    evaluate = rig.pipeline.engine.evaluate_in_stages

    def evaluate_with_hook(evaluated_id, *arguments, **options):
        if evaluated_id == session_id:
            action()
        return evaluate(evaluated_id, *arguments, **options)

    monkeypatch.setattr(rig.pipeline.engine, "evaluate_in_stages", evaluate_with_hook)


def crash_on_session(rig, monkeypatch, session_id):
    crash_times = []

    def raise_crash():
        crash_times.append(rig.clock.now)
        raise SimulatedCrashError

    add_evaluation_hook(rig, monkeypatch, session_id, raise_crash)
    return crash_times


async def simulate_restarts(rig, restart_count):
    for _ in range(restart_count):
        with suppress(BaseExceptionGroup, StorageError):
            await rig.advance_clock(LEASE_SECONDS + 1)
