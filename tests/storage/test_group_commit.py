import asyncio

import pytest

from storage.chunks import TraceFragment
from storage.database import StorageError
from storage.group_commit import GroupCommit
from storage.open_sessions import EvaluationWindow

pytestmark = pytest.mark.anyio


class BlockingDatabase:
    """Each commit blocks until the test resolves its future."""

    max_traces_per_transaction = 10

    def __init__(self):
        self.commits = asyncio.Queue()

    async def run_ingest_transaction(self, callback):
        future = asyncio.get_running_loop().create_future()
        self.commits.put_nowait((set(callback.keywords["fragments"]), future))
        await future
        return set()


async def start_three_requests():
    """Completes the commit of the first request, and returns the two that are still pending."""
    database = BlockingDatabase()
    commit = GroupCommit(database, EvaluationWindow(1, 1), 10)
    requests = [asyncio.create_task(commit({key: [TraceFragment("traces", b"", b"")]})) for key in (b"a", b"b", b"c")]
    keys, future = await database.commits.get()
    assert keys == {b"a"}
    future.set_result(None)
    await requests[0]
    return database, requests[1:]


async def test_group_commit_batches_waiting_requests_and_propagates_failure():
    database, requests = await start_three_requests()
    keys, future = await database.commits.get()
    assert keys == {b"b", b"c"} and not any(request.done() for request in requests)
    future.set_exception(StorageError("full"))
    for request in requests:
        with pytest.raises(StorageError, match="full"):
            await request


async def test_group_commit_retries_in_follower_after_leader_is_cancelled():
    database, (leader, follower) = await start_three_requests()
    await database.commits.get()
    leader.cancel()
    keys, future = await database.commits.get()
    assert b"c" in keys and not follower.done()
    future.set_result(None)
    await follower
