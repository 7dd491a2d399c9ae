"""Several pipelines on one real PostgreSQL, with transactions that overlap."""

import asyncio
import gzip
import random
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import pairwise

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from storage import erasure, forwarding, judge_stats, open_sessions, prefixes
from storage.backends.factory import open_database
from storage.database import StorageError
from storage.judge_stats import Spend
from storage.locks import MAX_LOCKED_SESSIONS
from testkit import databases
from testkit.endpoint import Endpoint
from testkit.rig import FakeClock, open_rig
from testkit.spans import Trace, build_critical_trace, evaluate_sessions
from tests.support.lock_guard import install_lock_guard

pytestmark = pytest.mark.anyio


@pytest.fixture
def open_replicas(tmp_path, postgres, monkeypatch):
    monkeypatch.setattr(databases, "in_use", postgres)

    @asynccontextmanager
    async def open_rigs(count, **config):
        clock = FakeClock()
        async with AsyncExitStack() as stack:
            yield [await stack.enter_async_context(open_rig(tmp_path, clock, **config)) for _ in range(count)]

    return open_rigs


@pytest.fixture
async def database(tmp_path, postgres):
    async with open_database(postgres.get_url(tmp_path)) as database:
        yield database


async def wait_for_rows(database, sql):
    async with asyncio.timeout(10):
        while True:
            async with database.begin_read() as connection:
                if await connection.execute(sql):
                    return
            await asyncio.sleep(0.01)


async def wait_for_blocked_statement(database):
    await wait_for_rows(database, "SELECT 1 FROM pg_locks WHERE NOT granted")


def list_forwarded_span_ids(endpoint):
    requests = (ExportTraceServiceRequest.FromString(gzip.decompress(request.body)) for request in endpoint.received)
    scopes = (scope for request in requests for resource in request.resource_spans for scope in resource.scope_spans)
    return [span.span_id for scope in scopes for span in scope.spans]


def summarize(findings):
    return sorted((finding.detector, finding.subject, finding.severity, finding.count) for finding in findings)


async def test_shuffled_overlapping_requests_give_the_findings_of_check_once(open_replicas, endpoint):
    rng = random.Random(1)
    traces = [build_critical_trace(f"s{index % 8}", attributes={"user.id": f"u{index % 8}"}) for index in range(20)]
    spans = [span for trace in traces for span in trace.spans]
    repeated_spans = rng.sample(spans * 2, 2 * len(spans))
    requests = [repeated_spans[start : start + 3] for start in range(0, len(repeated_spans), 3)]

    async def send_requests(rig):
        while requests:
            await rig.send(requests.pop())
            rig.clock.now += 0.01  # Sessions become due, but no lease expires.

    async def run_workers(rig):
        while requests:
            await rig.advance_clock(0)

    with Endpoint() as destination:
        config = {"webhooks": [{"url": endpoint.url}], "forward": {"url": destination.url, "signals": "traces"}}
        async with open_replicas(3, quiet_window="30ms", **config) as rigs:
            await install_lock_guard(rigs[0].database)
            await asyncio.gather(*map(send_requests, rigs * 2), *map(run_workers, rigs))
            for rig in rigs:
                await rig.advance_clock(60)
            expected = evaluate_sessions(*traces)
            stored = {key: await rig.load_findings(key) for (key,) in await rig.query_rows("SELECT id FROM sessions")}
    assert {key: summarize(found) for key, found in stored.items()} == {
        key: summarize(evaluation.findings) for key, evaluation in expected.items()
    }
    assert sum(rig.get_metric("spans_received_total") for rig in rigs) == len(spans)
    assert sum(rig.get_metric("tool_calls_total") or 0 for rig in rigs) == 3 * len(traces)
    assert sorted(list_forwarded_span_ids(destination)) == sorted(span.span_id for span in spans)
    sent_counts = Counter(event["data"]["id"] for event in endpoint.events if event["type"] == "finding")
    critical_ids = [finding.id for found in stored.values() for finding in found if finding.severity == "critical"]
    assert [sent_counts[finding_id] for finding_id in critical_ids] == [1] * 8
    assert len({request.headers["webhook-id"] for request in endpoint.received}) == len(endpoint.received)


@pytest.fixture
async def shared_prefixes(database):
    """Trace 1 refers to the prefix `long`, which extends `short`."""
    stored = {b"short": (None, b"a"), b"long": (b"short", b"b")}
    await database.run_transaction(partial(prefixes.add_prefixes, prefixes=stored, references=[(1, b"long")]))


async def list_prefix_digests(database):
    async with database.begin_read() as connection:
        return sorted(digest for (digest,) in await connection.execute("SELECT digest FROM prefixes"))


async def test_deletion_keeps_a_prefix_that_an_uncommitted_request_reuses(database, shared_prefixes):
    async with database.begin_transaction() as ingest:
        assert await prefixes.lock_stored_digests(ingest, [b"short"]) == {b"short"}
        deletion = asyncio.create_task(database.run_transaction(partial(prefixes.release_traces, trace_keys=[1])))
        await wait_for_blocked_statement(database)
        await prefixes.add_prefixes(ingest, {}, [(2, b"short")])
    await deletion
    assert await list_prefix_digests(database) == [b"short"]


async def test_request_stores_a_prefix_again_without_waiting_for_its_deletion(database, shared_prefixes):
    async with database.begin_transaction() as deletion:
        await prefixes.release_traces(deletion, [1])
        async with database.begin_transaction() as ingest:
            assert not await prefixes.lock_stored_digests(ingest, [b"short", b"long"])
            await prefixes.add_prefixes(ingest, {b"long": (None, b"ab")}, [(2, b"long")])
    assert await list_prefix_digests(database) == [b"long"]


async def test_concurrent_deletions_leave_no_shared_prefix(database, shared_prefixes):
    await database.run_transaction(partial(prefixes.add_prefixes, prefixes={}, references=[(2, b"long")]))
    async with database.begin_transaction() as first:
        await prefixes.release_traces(first, [1])
        second = asyncio.create_task(database.run_transaction(partial(prefixes.release_traces, trace_keys=[2])))
        await wait_for_blocked_statement(database)
    await second
    assert await list_prefix_digests(database) == []


async def test_chain_of_prefixes_is_deleted_without_a_scan_for_each(database):
    digests = [index.to_bytes(16) for index in range(3000)]
    stored = {digest: (parent, b"a") for parent, digest in pairwise([None, *digests])}
    await database.run_transaction(partial(prefixes.add_prefixes, prefixes=stored, references=[(1, digests[-1])]))
    async with database.begin_transaction() as transaction:
        await prefixes.release_traces(transaction, [1])
        [(read_row_count,)] = await transaction.execute(
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relid = 'prefixes'::regclass"
        )
    assert read_row_count < 50 * len(digests)
    assert await list_prefix_digests(database) == []


async def test_write_without_the_session_lock_is_detected(database):
    await install_lock_guard(database)
    window = open_sessions.EvaluationWindow(1, 1)
    with pytest.raises(StorageError, match="INSERT on open_sessions without the session lock"):
        await database.run_transaction(partial(open_sessions.touch_sessions, session_ids=["s"], window=window))


async def test_frozen_replica_delays_only_its_sessions_and_cannot_commit(open_replicas):
    """One transaction is idle. The other stopped in mid-batch, where no timeout of the server applies."""
    async with open_replicas(2) as (frozen, live):
        waiting = []

        async def freeze_transaction(session_id, is_in_batch):
            with pytest.raises(StorageError):
                async with frozen.database.begin_transaction() as transaction:
                    await transaction.lock_sessions([session_id])
                    await open_sessions.touch_sessions(transaction, [session_id], open_sessions.EvaluationWindow(9, 9))
                    await transaction.execute("INSERT INTO facts VALUES (?, 'stale') RETURNING 1", session_id)
                    if is_in_batch:
                        transaction._pipeline._send_statement("SELECT 1", ())
                        transaction._pipeline._libpq.flush()
                    waiting.append(request := asyncio.create_task(live.send(Trace(session_id).spans)))
                    await request

        freezes = asyncio.gather(freeze_transaction("idle", False), freeze_transaction("active", True))
        for state in ("active", "idle in transaction"):
            condition = f"state = '{state}' AND wait_event = 'ClientRead' AND backend_xid IS NOT NULL"
            await wait_for_rows(live.database, f"SELECT 1 FROM pg_stat_activity WHERE {condition}")
        await live.send(build_critical_trace("other").spans)
        await live.advance_clock(60)
        assert await live.load_findings("other")
        assert [request.done() for request in waiting] == [False, False]
        await freezes
        assert await live.is_open("idle") and await live.is_open("active")
        assert await live.query_rows("SELECT name FROM facts WHERE value = 'stale'") == []


async def test_evaluation_saves_the_sessions_that_are_not_locked(open_replicas):
    async with open_replicas(2) as (other, rig):
        await rig.send(build_critical_trace("free").spans + build_critical_trace("locked").spans)
        async with other.database.begin_transaction() as transaction:
            assert not await transaction.try_lock_sessions(["locked"])
            evaluation = asyncio.create_task(rig.advance_clock(60))
            await wait_for_rows(rig.database, "SELECT 1 FROM sessions")
            assert await rig.query_rows("SELECT id FROM sessions") == [("free",)]
        await evaluation
        await rig.advance_clock(10)
        assert (len(await rig.load_findings("locked")), rig.get_metric("sessions_evaluated_total")) == (1, 2)


async def test_span_without_session_id_waits_for_the_erasure_of_its_session(open_replicas):
    async with open_replicas(2) as (other, rig):
        trace = build_critical_trace("s")
        await rig.send([trace.root])
        async with other.database.begin_transaction() as transaction:
            await transaction.lock_sessions(["s"])
            await transaction.execute("SELECT 1")
            request = asyncio.create_task(rig.send(trace.children))
            await rig.send(Trace("later").spans)
            await rig.send(Trace("later").spans)
            assert not request.done()
            await erasure.erase_sessions(transaction, ["s"])
        await request
        rows = await rig.query_rows("SELECT session_id, spans FROM traces WHERE session_id <> 'later'")
        assert rows == [(trace.id.hex(), 3)]


async def test_retention_skips_a_locked_session(open_replicas):
    async with open_replicas(2, retention={"content": "1h"}) as (other, rig):
        await rig.send(Trace("free").spans + Trace("locked").spans)
        await rig.advance_clock(60)
        async with other.database.begin_transaction() as transaction:
            assert not await transaction.try_lock_sessions(["locked"])
            await rig.advance_clock(3600)
        assert await rig.query_rows("SELECT session_id FROM traces") == [("locked",)]


async def test_request_with_more_traces_than_one_transaction_may_lock_is_stored(open_replicas):
    async with open_replicas(1) as [rig]:
        await rig.send([Trace(f"s{index}").root for index in range(MAX_LOCKED_SESSIONS + 1)])
        assert await rig.query_rows("SELECT count(*) FROM open_sessions") == [(MAX_LOCKED_SESSIONS + 1,)]


async def test_forwarding_waits_for_a_lower_chunk_key_that_commits_later(open_replicas):
    async with open_replicas(1) as [rig]:
        await rig.send(Trace("s").spans)
        await rig.database.run_transaction(partial(forwarding.register_destination, name="d"))
        async with rig.database.begin_transaction() as transaction:
            await transaction.execute("INSERT INTO chunks (trace, data) SELECT trace, data FROM chunks RETURNING id")
            await rig.send(Trace("t").spans)
            loading = asyncio.create_task(forwarding.load_unsent_chunks(rig.database, "d", 10))
            assert not (await asyncio.wait([loading], timeout=0.2))[0]
        position, chunks = await loading
        assert [chunk[0] for chunk in chunks] == [position + 1, position + 2]


async def test_cohort_is_kept_if_an_uncommitted_evaluation_uses_it(open_replicas):
    async with open_replicas(1) as [rig]:
        await rig.send(Trace("s").spans)
        await rig.advance_clock(60)
        [row] = await rig.query_rows("SELECT * FROM usage")
        await rig.database.run_transaction(partial(erasure.erase_sessions, session_ids=["s"]))
        async with rig.database.begin_transaction() as transaction:
            await transaction.execute("INSERT INTO cohorts SELECT * FROM cohorts ON CONFLICT DO NOTHING")
            await transaction.execute_values("INSERT INTO usage VALUES {rows} RETURNING 1", [row])
            deletion = asyncio.create_task(rig.database.run_transaction(erasure.delete_unused_cohorts))
            await wait_for_blocked_statement(rig.database)
        await deletion
        assert await rig.query_rows("SELECT count(*) FROM cohorts") == [(1,)]


async def test_concurrent_reservations_do_not_exceed_the_budget(database):
    reserve_call = partial(judge_stats.add_spend, binding="b", day=1, amount=Spend(calls=1), max_calls=7)
    assert sum(await asyncio.gather(*(database.run_transaction(reserve_call) for _ in range(30)))) == 7


async def test_deadlocked_transaction_is_run_again(database):
    barrier, attempts = asyncio.Barrier(2), []

    async def lock_in_order(transaction, names):
        attempts.append(names)
        await transaction.execute("SET LOCAL deadlock_timeout = '10ms'")
        await transaction.lock_resource(names[0])
        await transaction.execute("INSERT INTO facts VALUES (?, '') RETURNING 1", names)
        if attempts.count(names) == 1:
            await barrier.wait()
        await transaction.lock_resource(names[1])

    await asyncio.gather(*(database.run_transaction(partial(lock_in_order, names=names)) for names in ("ab", "ba")))
    assert len(attempts) == 3


async def test_failed_queued_write_rolls_back_the_transaction(database):
    with pytest.raises(StorageError, match="duplicate key") as raised:
        async with database.begin_transaction() as transaction:
            for _ in range(2):
                await transaction.execute("INSERT INTO facts VALUES ('private text', '')")
    assert "private text" not in str(raised.value)
    async with database.begin_read() as connection:
        assert await connection.execute("SELECT name FROM facts") == []


async def test_more_statements_than_can_stay_prepared_give_their_own_results(database):
    async with database.begin_read() as connection:
        for number in range(210):
            assert [await connection.execute(f"SELECT {number}") for _ in range(7)] == [[(number,)]] * 7
        [(prepared_count,)] = await connection.execute("SELECT count(*) FROM pg_prepared_statements")
    assert prepared_count < 20
