import asyncio
import threading

import pytest

from collector.evaluation.scheduler import MAX_BATCHED_SESSION_BYTES, IsolatedScheduler
from collector.ingest.handler import MAX_LAG_SECONDS
from storage import open_sessions, results, traces
from storage.database import StorageError
from storage.leases import LEASE_SECONDS
from storage.open_sessions import MAX_ATTEMPTS
from testkit.rig import open_rig
from testkit.spans import Trace
from tests.support.crashes import add_evaluation_hook, crash_on_session, simulate_restarts

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]


def build_failing_spans(session_id, result="no"):
    trace = Trace(session_id)
    trace.add_tool_span("get_weather", {}, {"error": result})
    return trace.spans


async def test_crashing_session_is_quarantined_and_its_batch_continues(tmp_path, monkeypatch):
    async with open_rig(tmp_path, quiet_window=1) as rig:
        crash_times = crash_on_session(rig, monkeypatch, "crashing")
        for name in ("before", "crashing", "later"):
            await rig.send(build_failing_spans(name))
        await simulate_restarts(rig, 3 * MAX_ATTEMPTS)
        assert len(crash_times) == MAX_ATTEMPTS
        assert [len(await rig.load_findings(name)) for name in ("before", "crashing", "later")] == [1, 0, 1]
        async with rig.database.begin_read() as connection:
            _, unchecked = await results.load_results(connection, "crashing")
        assert len(unchecked) == len(rig.pipeline.engine.detectors)
        assert all("set aside" in unchecked_rule.reason for unchecked_rule in unchecked)
        assert (rig.get_metric("evaluation_errors_total"), await rig.is_open("crashing")) == (1, False)


async def test_open_session_stays_quarantined(tmp_path, monkeypatch):
    async with open_rig(tmp_path, quiet_window=20, max_wait=20) as rig:
        crash_times = crash_on_session(rig, monkeypatch, "crashing")
        for _ in range(6 * MAX_ATTEMPTS):
            await rig.send(build_failing_spans("crashing"))
            await simulate_restarts(rig, 1)
        assert len(crash_times) == MAX_ATTEMPTS


async def test_deaths_at_start_up_do_not_quarantine(tmp_path, monkeypatch):
    async with open_rig(tmp_path, quiet_window=1) as rig:
        await rig.send(build_failing_spans("harmless"))
        [scheduler] = (worker for worker in rig.pipeline.workers if isinstance(worker, IsolatedScheduler))
        with monkeypatch.context() as patch:
            crash_on_session(rig, patch, "harmless")
            for _ in range(2 * MAX_ATTEMPTS):
                scheduler._started_at = None
                await simulate_restarts(rig, 1)
        await simulate_restarts(rig, 2)
        assert (len(await rig.load_findings("harmless")), rig.get_metric("evaluation_errors_total")) == (1, 0)


async def test_storage_error_does_not_quarantine(tmp_path, monkeypatch):
    async def raise_storage_error(*arguments, **options):
        raise StorageError("the disk is full")

    async with open_rig(tmp_path, quiet_window=1) as rig:
        await rig.send(build_failing_spans("harmless"))
        with monkeypatch.context() as outage:
            outage.setattr(results, "save_evaluations", raise_storage_error)
            for _ in range(3 * MAX_ATTEMPTS):
                with monkeypatch.context() as second_outage:
                    second_outage.setattr(open_sessions, "isolate_sessions", raise_storage_error)
                    await simulate_restarts(rig, 1)
                await simulate_restarts(rig, 1)
        assert await rig.is_open("harmless")
        await simulate_restarts(rig, 2)
        assert (len(await rig.load_findings("harmless")), rig.get_metric("evaluation_errors_total")) == (1, 0)


async def test_shutdown_during_evaluation_does_not_quarantine(tmp_path, monkeypatch):
    async def block_forever(*arguments):
        started.set()
        await asyncio.Event().wait()

    started = asyncio.Event()
    async with open_rig(tmp_path, quiet_window=1) as rig:
        await rig.send(build_failing_spans("harmless"))
        with monkeypatch.context() as patch:
            patch.setattr(traces, "load_trace_headers", block_forever)
            for _ in range(2 * MAX_ATTEMPTS):
                started.clear()
                worker_task = asyncio.create_task(rig.advance_clock(LEASE_SECONDS + 1))
                await started.wait()
                worker_task.cancel()
                await asyncio.wait([worker_task])
        await simulate_restarts(rig, 1)
        assert len(await rig.load_findings("harmless")) == 1


async def test_quarantine_preserves_existing_results(tmp_path, monkeypatch):
    summary_query = "SELECT service, spans, tools, (SELECT sum(tool_calls) FROM usage) FROM sessions"
    async with open_rig(tmp_path, quiet_window=1) as rig:
        await rig.send(build_failing_spans("s"))
        await rig.advance_clock(1)
        before = await rig.query_rows(summary_query), await rig.load_findings("s")
        crash_on_session(rig, monkeypatch, "s")
        await rig.send(build_failing_spans("s"))
        await simulate_restarts(rig, 3 * MAX_ATTEMPTS)
        assert (await rig.query_rows(summary_query), await rig.load_findings("s")) == before
        assert rig.get_metric("evaluation_errors_total") == 1


async def test_few_slow_sessions_do_not_cause_rejection(tmp_path, monkeypatch):
    async with open_rig(tmp_path) as rig:
        for name in ("first", "second"):
            await rig.send(build_failing_spans(name, "x" * MAX_BATCHED_SESSION_BYTES))
        rig.clock.now += 60
        await rig.pipeline.batch_scheduler.step()
        [isolated_scheduler] = (worker for worker in rig.pipeline.workers if isinstance(worker, IsolatedScheduler))
        for _ in range(2):
            await isolated_scheduler.step()
            rig.clock.now += 2 * MAX_LAG_SECONDS
        assert not await rig.send(build_failing_spans("accepted"))


async def test_large_session_does_not_block_batch(tmp_path, monkeypatch):
    started, release_event = threading.Event(), threading.Event()
    async with open_rig(tmp_path) as rig:
        add_evaluation_hook(rig, monkeypatch, "large", lambda: (started.set(), release_event.wait(30)))
        await rig.send(build_failing_spans("large", "x" * MAX_BATCHED_SESSION_BYTES) + build_failing_spans("beside"))
        evaluation_task = asyncio.create_task(rig.advance_clock(60))
        await asyncio.to_thread(started.wait, 30)
        await rig.send(build_failing_spans("after"))
        rig.clock.now += 60
        await rig.pipeline.batch_scheduler.step()
        finding_counts = [len(await rig.load_findings(name)) for name in ("large", "beside", "after")]
        release_event.set()
        await evaluation_task
        assert (finding_counts, len(await rig.load_findings("large"))) == ([0, 1, 1], 1)
