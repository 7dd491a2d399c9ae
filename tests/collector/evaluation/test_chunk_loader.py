import pytest

from collector.evaluation import chunk_loader
from storage import traces
from storage.database import StorageError
from storage.leases import LEASE_SECONDS
from testkit.rig import open_rig
from testkit.spans import build_critical_trace

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_loader, "LARGE_SESSION_BYTES", 0)
    monkeypatch.setattr(chunk_loader, "MAX_PRELOADED_TRACE_BYTES", 0)
    async with open_rig(tmp_path) as rig:
        for span in build_critical_trace("s").spans:
            await rig.send([span])
        yield rig


async def list_findings(rig):
    return [(finding.detector, finding.count) for finding in await rig.load_findings("s")]


async def test_deferred_trace_is_read_whole(rig):
    await rig.advance_clock(61)
    assert await list_findings(rig) == [("error", 3)]


async def test_evaluation_is_retried_if_deferred_trace_is_missing(rig, monkeypatch):
    async def load_no_chunk(connection, headers):
        return None

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="was deleted"):
        patch.setattr(traces, "load_trace_chunks", load_no_chunk)
        await rig.advance_clock(61)
    assert await rig.is_open("s")
    await rig.advance_clock(LEASE_SECONDS + 1)
    assert await list_findings(rig) == [("error", 3)]
