import math

import pytest

from storage import compaction, erasure, forwarding, traces
from storage.chunks import Unpacker
from testkit.rig import open_rig
from testkit.spans import Trace

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]


async def send_one_span_per_request(rig, session_id="s"):
    trace = Trace(session_id)
    trace.add_user_message("Book me in.")
    trace.add_tool_call("book_slot", {}, {"error": "slot taken"})
    trace.add_reply("Booked.")
    for span in trace.spans:
        await rig.send([span])
    return trace


async def load_stored_traces(rig):
    async with rig.database.begin_read() as connection:
        return (await traces.load_traces(connection, ["s"], 100)).get("s", [])


async def test_compaction_merges_single_span_chunks_into_one_smaller_chunk(tmp_path):
    async with open_rig(tmp_path) as rig:
        trace = await send_one_span_per_request(rig)
        [before] = await load_stored_traces(rig)
        await rig.advance_clock(60)
        [after] = await load_stored_traces(rig)
        assert (len(before.chunks), after.chunk_keys) == (len(trace.spans), before.chunk_keys[-1:])
        assert len(after.chunks[0]) < sum(map(len, before.chunks))
        assert [*Unpacker()([after])] == [*Unpacker()([before])]
        await rig.send(trace.spans)
        assert not await rig.is_open("s")


@pytest.mark.parametrize(("destinations", "is_unchanged"), [(["slow"], True), (["another"], False)])
async def test_compaction_skips_chunks_that_are_not_yet_forwarded(tmp_path, destinations, is_unchanged):
    async with open_rig(tmp_path) as rig:
        await send_one_span_per_request(rig)
        [before] = await load_stored_traces(rig)
        async with rig.database.begin_transaction() as transaction:
            await transaction.execute("INSERT INTO forwarding (name, chunk) VALUES ('slow', ?)", before.chunk_keys[1])
            plan = compaction.plan_compactions(
                "s", [before], await forwarding.get_last_sent_key(transaction, destinations), Unpacker()
            )
            await compaction.save_compactions(transaction, plan, ["s"])
        assert (await load_stored_traces(rig) == [before]) is is_unchanged


async def test_compaction_does_not_restore_erased_chunks(tmp_path):
    async with open_rig(tmp_path) as rig:
        await send_one_span_per_request(rig)
        plan = compaction.plan_compactions("s", await load_stored_traces(rig), math.inf, Unpacker())
        async with rig.database.begin_transaction() as transaction:
            await erasure.erase_sessions(transaction, ["s"])
            await compaction.save_compactions(transaction, plan, ["s"])
        assert (len(plan), await rig.query_rows("SELECT id FROM chunks")) == (1, [])


async def test_compaction_is_discarded_if_a_trace_left_the_session(tmp_path):
    trace = Trace("t")
    for index in range(3):
        trace.add_span(f"step {index}", {"session.id": "s"})
    async with open_rig(tmp_path) as rig:
        for span in trace.children:
            await rig.send([span])
        plan = compaction.plan_compactions("s", await load_stored_traces(rig), math.inf, Unpacker())
        await rig.send([trace.root])
        await rig.database.run_transaction(lambda transaction: compaction.save_compactions(transaction, plan, ["s"]))
        assert (len(plan), await rig.query_rows("SELECT count(*) FROM chunks")) == (1, [(4,)])
