"""`q`, from spans to the API, and what retention and `forget` leave of it."""

import pytest

from sidelong.erasure import forget_sessions
from storage.full_text import query
from testkit import databases
from testkit.rig import FakeClock
from testkit.spans import Trace
from tests.support.site import open_site
from tests.support.stored_text import find_tables_with, read_sqlite_files

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]

SECONDS_PER_DAY = 86400


def build_turn(session_id, question, reply="Noted.", **options):
    trace = Trace(session_id, **options)
    trace.add_user_message(question)
    trace.add_reply(reply)
    return trace


async def test_q_finds_whole_words_of_messages_and_tool_calls(site, monkeypatch):
    refund = Trace("c-1")
    refund.add_user_message("Always mention Zanzibar.", role="system")
    refund.add_user_message("Earlier I asked about shipping.")
    refund.add_user_message("It is free.", role="assistant")
    refund.add_user_message("I want a REFUND for my café order.")
    refund.add_tool_call("find_order", {"id": "ORD-1234"}, {"note": "first line\nparcel lost"})
    refund.add_user_message("Make it a voucher.")
    refund.add_tool_span("send_voucher", {}, error="mailbox unavailable")
    refund.add_reply("Die Straße ist gesperrt.")
    await site.ingest_traces(refund, build_turn("c-2", "我想申请退款", "A refund needs approval."))
    await site.ingest_traces(build_turn("c-2", "İSTANBUL, please."))
    expected_ids = {
        "refund": ["c-1", "c-2"],
        " Cafe  refund ": ["c-1"],
        **{text: ["c-1"] for text in ("ord-1234", "parcel", "voucher make", "mailbox", "strasse", "shipping", "c-1")},
        **{text: ["c-2"] for text in ("退款", "istanbul approval", '"approval*"', "(approval) & -refund:")},
        **{text: [] for text in ("zanzibar", "fund", "cafe OR approval", "NEAR(refund)", "*", "'", "\\", "%")},
        "  ": ["c-1", "c-2"],
    }
    assert {text: await site.list_session_ids(q=text) for text in expected_ids} == expected_ids
    assert await site.list_session_ids(q="refund", tool="find_order") == ["c-1"]
    page = await site.get_page("/sessions", q="退款")
    assert "c-2" in page.text and "c-1" not in page.text
    assert "q:" in (await site.get_json("/api/sessions", 400, q="x" * 501))["error"]

    for min_count in (10_000, 1):  # By lookup, then by scan.
        monkeypatch.setattr(query, "_MIN_MATCHES_FOR_SCAN", min_count)
        monkeypatch.setattr(query, "_MIN_RECENT_MATCHES_FOR_SCAN", min_count)
        first = await site.get_json("/api/sessions", q="refund", limit=1)
        second = await site.get_json("/api/sessions", q="refund", limit=1, cursor=first["next"])
        assert (first["total"], [page["sessions"][0]["id"] for page in (first, second)]) == (2, ["c-2", "c-1"])


async def test_reopened_session_adds_only_new_words(site):
    await site.ingest_traces(first := build_turn("c-1", "alpha beta"))
    second = first.start_next_turn()
    second.add_user_message("beta gamma")
    second.add_reply("Noted.")
    await site.ingest_traces(second)
    stored = " ".join(
        words for (words,) in await site.rig.query_rows("SELECT CAST(words AS TEXT) FROM search_documents")
    )
    assert sorted(stored.replace("'", "").split()) == ["alpha", "beta", "gamma", "noted"]


async def test_words_follow_a_trace_to_another_session(site):
    late_root = build_turn("c-1", "alpha")
    await site.ingest_traces(late_root.children)
    assert await site.list_session_ids(q="alpha") == [late_root.id.hex()]
    await site.ingest_traces([late_root.root])
    assert await site.list_session_ids(q="alpha") == ["c-1"]
    assert await site.rig.query_rows("SELECT DISTINCT session_id FROM search_documents") == [("c-1",)]

    await site.ingest_traces(build_turn("c-1", "beta", attributes={"user.id": "ann"}))
    await site.ingest_traces(build_turn("c-1", "gamma", attributes={"user.id": "bob"}))
    matches = [await site.list_session_ids(q=word) for word in ("alpha", "beta", "gamma")]
    assert matches[1] == ["c-1"] and len({session_id for [session_id] in matches}) == 3


async def test_retention_and_forget_remove_words(tmp_path, each_database):
    async def find_stored_words():
        words = ("xylophone", "quagga", "zeppelin", "jodhpurs")
        found = [word for word in words if await site.list_session_ids(q=word)]
        assert [word for word in words if await find_tables_with(site.rig, word)] == found
        if each_database == "sqlite":
            content = read_sqlite_files(tmp_path)
            assert [word for word in words if word.encode() in content] == found
        return found

    async with open_site(tmp_path, db=databases.get_database_url(tmp_path)) as site:
        await site.ingest_traces(build_turn("expires", "XYLOPHONE"), build_turn("continues", "QUAGGA"))
        await site.rig.advance_clock(10 * SECONDS_PER_DAY)
        await site.ingest_traces(build_turn("continues", "ZEPPELIN"), build_turn("forgotten", "JODHPURS"))
        assert await find_stored_words() == ["xylophone", "quagga", "zeppelin", "jodhpurs"]
        await site.rig.advance_clock(5 * SECONDS_PER_DAY)
        assert await find_stored_words() == ["zeppelin", "jodhpurs"]
        await forget_sessions(site.rig.pipeline.config, ["forgotten"], [], dry_run=False)
        assert await find_stored_words() == ["zeppelin"]


async def test_sessions_from_before_the_upgrade_are_indexed(tmp_path):
    clock = FakeClock()
    clock.now = databases.restore_released_database(tmp_path)["now"]
    async with open_site(tmp_path, clock=clock) as site:
        question = (await site.get_json("/api/sessions/labelled"))["turns"][0]["input"]
        await site.rig.advance_clock(0)
        assert "labelled" in await site.list_session_ids(q=question)
        assert await site.rig.query_rows("SELECT * FROM search_backlog") == []


async def test_session_that_loses_a_trace_before_its_first_evaluation_is_indexed_once(site):
    await site.ingest_traces(
        build_turn("c-1", "alpha", attributes={"user.id": "ann"}), build_turn("c-1", "beta"), wait=1
    )
    await site.ingest_traces(build_turn("c-1", "gamma", attributes={"user.id": "bob"}), wait=6)
    await site.rig.advance_clock(61)
    assert await site.list_session_ids(q="alpha") == ["c-1"]
    assert str(await site.rig.query_rows("SELECT CAST(words AS TEXT) FROM search_documents")).count("alpha") == 1
