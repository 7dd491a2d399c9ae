"""The pages' isolation from the pipeline, and their session cache."""

import asyncio

import pytest

from storage import totals
from storage.chunks import Unpacker
from storage.open_sessions import MAX_ATTEMPTS
from testkit.spans import Trace
from tests.support.crashes import crash_on_session, simulate_restarts
from tests.support.site import build_failed_booking_trace, open_site

pytestmark = pytest.mark.anyio


async def test_blocked_page_query_does_not_block_evaluation(tmp_path, monkeypatch):
    loop, started, released = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    usage = totals.sum_usage

    def block_until_released():
        loop.call_soon_threadsafe(started.set)
        asyncio.run_coroutine_threadsafe(released.wait(), loop).result()

    async def load_usage_slowly(connection, *arguments):
        connection._fetch_rows.__self__._connection.create_function("hang", 0, block_until_released)
        await connection.execute("SELECT hang()")
        return await usage(connection, *arguments)

    monkeypatch.setattr(totals, "sum_usage", load_usage_slowly)
    async with open_site(tmp_path) as site:
        overview = asyncio.create_task(site.get_json("/api/overview"))
        try:
            async with asyncio.timeout(30):
                await started.wait()
                await site.ingest_traces(build_failed_booking_trace())
                assert await site.rig.load_findings("c-1")
        finally:
            released.set()
        await overview


async def test_long_session_is_cached_until_it_changes(site, monkeypatch):
    trace = build_failed_booking_trace()
    for number in range(200):
        trace.add_span(f"step {number}")
    await site.ingest_traces(trace, Trace("short"))
    engine, reads = site.rig.pipeline.engine, []
    read = engine.read
    monkeypatch.setattr(engine, "read", lambda session_id, traces: reads.append(session_id) or read(session_id, traces))
    first = await site.get_json("/api/sessions/c-1")
    for path in ("/sessions/short", f"/traces/{trace.id.hex()}", "/sessions/c-1"):
        await site.get_page(path)
    assert (await site.get_json("/api/sessions/c-1"), reads) == (first, ["c-1", "short"])
    await site.rig.send([trace.add_tool_span("late", {}, "ok")])
    assert [call["name"] for call in (await site.get_json("/api/sessions/c-1"))["tool_calls"]] == ["book_slot", "late"]


async def test_pages_do_not_parse_quarantined_session(tmp_path, monkeypatch, each_database):
    async with open_site(tmp_path, quiet_window=1) as site:
        crash_on_session(site.rig, monkeypatch, "deadly")
        await site.rig.send((trace := build_failed_booking_trace("deadly")).spans)
        await simulate_restarts(site.rig, 3 * MAX_ATTEMPTS)
        monkeypatch.setattr(Unpacker, "decode_chunks", lambda *_: pytest.fail("it was read"))
        text = (await site.get_page("/sessions/deadly")).text
        assert ("Incomplete: the session was set aside" in text, "No findings" in text) == (True, False)
        for path in ("/", "/setup", "/sessions?attribute=session.id"):
            await site.get_page(path)
        assert "set aside" in (await site.get_page(f"/traces/{trace.id.hex()}", 409)).text
        assert "set aside" in (await site.post_json("/api/dataset", 409, session_id="deadly"))["error"]
