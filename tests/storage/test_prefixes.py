"""Repeated content is stored once, and every record still reads as it was received."""

import gzip
import json
import random
import string

import pytest

from storage import database, erasure, open_sessions, traces
from storage.chunk_format import decode_chunk, list_digests
from storage.chunks import Unpacker
from storage.database import StorageError
from testkit.rig import open_rig
from testkit.spans import Trace, to_key_values
from tests.support.stored_text import find_tables_with
from trajectory.otlp.schema import unpack_request

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]

DAY = 86400


def generate_text(rng, length):
    return "".join(rng.choices(string.ascii_lowercase + "é      ", k=length))


INSTRUCTIONS = generate_text(random.Random(0), 8000)


def build_turns(rng, session_id, turn_count):
    """Each turn is a trace whose model calls repeat the whole history."""
    history, turns = [{"role": "system", "parts": [{"type": "text", "content": INSTRUCTIONS}]}], []
    for _ in range(turn_count):
        turns.append(trace := Trace(session_id, history=history))
        trace.add_user_message(generate_text(rng, rng.choice([20, 3000])))
        for _ in range(rng.randrange(3)):
            trace.add_tool_call("read", {}, generate_text(rng, rng.choice([20, 1500, 7000])))
        trace.add_reply(generate_text(rng, 200))
    return turns


def serialize_spans(spans):
    return sorted(span.SerializeToString() for span in spans)


def list_records(stored_traces):
    batches = (batch for trace in Unpacker()(stored_traces) for batch in trace.batches if batch.signal == "traces")
    return sorted(record for batch in batches for record in batch.records)


async def load_records(rig, session_id, max_spans=1000):
    async with rig.database.begin_read() as connection:
        return list_records((await traces.load_traces(connection, [session_id], max_spans)).get(session_id, []))


async def get_stored_bytes(rig):
    return sum(
        len(data) for (data,) in await rig.query_rows("SELECT data FROM chunks UNION ALL SELECT data FROM prefixes")
    )


async def assert_only_needed_prefixes_are_stored(rig):
    """A missing prefix would lose a record, and an extra one would keep deleted text."""
    chunks = await rig.query_rows("SELECT trace, data FROM chunks")
    references = {(trace, digest) for trace, data in chunks for digest in list_digests(decode_chunk(data))}
    assert set(await rig.query_rows("SELECT trace, digest FROM prefix_references")) == references
    rows = await rig.query_rows("SELECT digest, parent FROM prefixes")
    needed = {digest for _, digest in references} | {parent for _, parent in rows if parent}
    assert {digest for digest, _ in rows} == needed


async def erase_session(rig, session_id):
    await rig.database.run_transaction(lambda transaction: erasure.erase_sessions(transaction, [session_id]))


async def send_with_failed_commit(rig, spans, monkeypatch):
    async def fail_commit(*arguments):
        raise StorageError("the disk is full")

    with monkeypatch.context() as patch, pytest.raises(Exception, match="the disk is full"):
        patch.setattr(open_sessions, "touch_sessions", fail_commit)
        await rig.send(spans)


@pytest.mark.parametrize("seed", range(2))
async def test_records_survive_any_order_retries_moves_and_expiry(tmp_path, endpoint, monkeypatch, seed):
    rng = random.Random(seed)
    turns = build_turns(rng, "a", 6) + build_turns(rng, "b", 4)
    spans = [span for trace in turns for span in trace.spans]
    for trace in rng.sample(turns, 3):  # Until its root arrives, a trace is in another session.
        trace.children[0].attributes.extend(to_key_values({"session.id": rng.choice("abc")}))
    order = sorted(range(len(spans)), key=lambda index: index + rng.expovariate(0.15))
    pending, ages = [spans[index] for index in order], {}
    async with open_rig(tmp_path, forward={"url": endpoint.url}, retention={"content": "60h"}) as rig:
        while pending:
            count = rng.randint(1, 6)
            request, pending = pending[:count], pending[count:]
            if rng.random() < 0.2:
                await send_with_failed_commit(rig, request, monkeypatch)
            for _ in range(rng.choice([1, 1, 2])):
                await rig.send(request)
            ages |= {span.SerializeToString(): 0 for span in request}
            if rng.random() < 0.6:
                await rig.advance_clock(61)
                if rng.random() < 0.6:
                    await rig.advance_clock(DAY)
                    ages = {record: days + 1 for record, days in ages.items() if days < 2}
            session_ids = {session_id for (session_id,) in await rig.query_rows("SELECT session_id FROM traces")}
            assert sorted([record for key in session_ids for record in await load_records(rig, key)]) == sorted(ages)
            await assert_only_needed_prefixes_are_stored(rig)
        await rig.advance_clock(1)
    requests = [gzip.decompress(item.body) for item in endpoint.received if item.path.endswith("traces")]
    forwarded = [record for body in requests for batch in unpack_request("traces", body) for record in batch.records]
    assert sorted(forwarded) == serialize_spans(spans)


async def test_history_is_not_stored_again_by_each_turn(tmp_path):
    turns = build_turns(random.Random(1), "s", 20)
    async with open_rig(tmp_path) as rig:
        for trace in turns:
            await rig.send(trace.spans)
        assert await get_stored_bytes(rig) < 3 * len(json.dumps(turns[-1].history))
        assert await load_records(rig, "s") == serialize_spans(span for trace in turns for span in trace.spans)
        async with rig.database.begin_read() as connection:
            assert list_records(await traces.load_trace(connection, "s", None)) == serialize_spans(turns[-1].spans)


async def test_large_result_that_spans_repeat_is_stored_once(tmp_path):
    trace, result = Trace("s"), random.Random(1).randbytes(100_000).hex(" ", 2)
    async with open_rig(tmp_path) as rig:
        for _ in range(9):
            await rig.send([trace.add_tool_span("get_rows", {}, result)])
        assert 100_000 < await get_stored_bytes(rig) < 300_000


@pytest.mark.parametrize("rows_per_statement", [2, 512])
async def test_erasure_keeps_only_what_another_session_has(tmp_path, monkeypatch, rows_per_statement):
    monkeypatch.setattr(database, "_MAX_ROWS_PER_STATEMENT", rows_per_statement)
    rng = random.Random(1)
    first, second = build_turns(rng, "a", 6), build_turns(rng, "b", 2)
    private_text = first[0].history[1]["parts"][0]["content"].replace("é", "\n").split("\n")
    private_text = max(private_text, key=len)
    async with open_rig(tmp_path) as rig:
        for trace in first + second:
            await rig.send(trace.spans)
        assert await find_tables_with(rig, private_text) == {"chunks"}
        await erase_session(rig, "a")
        await assert_only_needed_prefixes_are_stored(rig)
        assert not await find_tables_with(rig, private_text)
        assert await load_records(rig, "b") == serialize_spans(span for trace in second for span in trace.spans)
        await erase_session(rig, "b")
        assert await get_stored_bytes(rig) == 0
        await rig.send(first[-1].spans)  # The splitter's cache still has the deleted prefixes.
        assert await load_records(rig, "a") == serialize_spans(first[-1].spans)


async def test_interrupted_erasure_leaves_a_readable_session(tmp_path):
    turns = build_turns(random.Random(1), "s", 3)
    async with open_rig(tmp_path) as rig:
        for trace in turns:
            await rig.send(trace.spans)
        records = set(await load_records(rig, "s"))
        while await rig.database.run_transaction(lambda transaction: erasure.delete_one_row(transaction, "s")):
            assert set(await load_records(rig, "s")) <= records
        assert await get_stored_bytes(rig) == 0
        await rig.send([late_span := turns[0].add_span("late", {"input": json.dumps(turns[0].history)})])
        assert await load_records(rig, "s") == serialize_spans([late_span])
