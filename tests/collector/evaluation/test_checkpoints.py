import random

import pytest

from storage import erasure, results, usage
from testkit.judges import ScriptedJudge, load_scores
from testkit.rig import open_rig
from testkit.spans import evaluate_session, to_key_values
from tests.support.long_sessions import (
    BOOK,
    CONTRACTS,
    TIMEOUT,
    build_plain_turns,
    build_random_turn,
    build_turn,
    describe_findings,
)
from tests.support.site import open_site
from tests.support.stored_text import find_tables_with
from trajectory.assembly import reader, windows

pytestmark = pytest.mark.anyio

DAY = 86400
QUIET, TURN_TIMEOUT = 61, 3600


@pytest.fixture(autouse=True)
def short_first_window(monkeypatch):
    monkeypatch.setattr(windows, "FIRST_WINDOW_TURNS", windows.WINDOW_TURNS)


@pytest.fixture
def read_trace_ids(monkeypatch):
    """Each trace that is read, as often as it is read."""
    trace_ids, add_trace = [], reader.SessionReader.add_trace

    def record_trace(self, trace, **options):
        trace_ids.append(trace.id)
        return add_trace(self, trace, **options)

    monkeypatch.setattr(reader.SessionReader, "add_trace", record_trace)
    return trace_ids


def build_false_claim():
    return build_turn("Book P-4821 in for 2026-10-20.", (*BOOK[:2], TIMEOUT), reply="I've booked your appointment.")


async def evaluate_turns(rig, *turns):
    await rig.send([span for turn in turns for span in turn.spans])
    await rig.advance_clock(QUIET)


async def count_faults(rig):
    return {finding.detector: finding.count for finding in await rig.load_findings("s")}


def shuffle_into_batches(spans, rng):
    """Most spans arrive nearly in order, and some at any time."""
    delays = [rng.choice([0, 0, 3, 10]) if rng.random() > 0.02 else rng.uniform(-1, 1) * len(spans) for _ in spans]
    ordered = [spans[index] for index in sorted(range(len(spans)), key=lambda index: index + delays[index])]
    cuts = sorted(rng.sample(range(1, len(spans)), 14))
    return [ordered[start:end] for start, end in zip([0, *cuts], [*cuts, len(spans)], strict=True)]


async def assert_same_results_as_check(tmp_path, seed):
    rng = random.Random(seed)
    history = rng.choice([None, []])
    turns = [build_random_turn(rng, history=history) for _ in range(rng.randrange(25, 40))]
    for index, turn in enumerate(turns):
        turn.root.attributes.extend(to_key_values({"gen_ai.agent.version": f"1.{index // 15}"}))
    config = {"contracts": CONTRACTS, "reading": {"max_spans": rng.choice([25, 50_000, 50_000])}}
    expected = evaluate_session(*turns, **config)
    async with open_rig(tmp_path, **config) as rig:
        for batch in shuffle_into_batches([span for turn in turns for span in turn.spans], rng):
            await rig.send(batch)
            await rig.advance_clock(rng.choice([1, QUIET, QUIET, QUIET]))
        await rig.advance_clock(TURN_TIMEOUT)
        async with rig.database.begin_read() as connection:
            findings, unchecked = await results.load_results(connection, "s")
            usage_by_model = await usage.load_session_usage(connection, "s")
        assert describe_findings(findings) == describe_findings(expected.findings)
        assert unchecked == expected.unchecked
        assert usage_by_model == usage.compute_usage_by_model(expected.session)
        assert await rig.query_rows("SELECT id, spans, start_ns FROM sessions") == [
            ("s", expected.session.spans, expected.session.start)
        ]


@pytest.mark.parametrize("seed", range(3))
async def test_any_order_and_batching_gives_the_results_of_check(tmp_path, seed):
    await assert_same_results_as_check(tmp_path, seed)


@pytest.mark.parametrize("each_database", ["postgres"], indirect=True)
async def test_postgres_gives_the_results_of_check(tmp_path, each_database):
    await assert_same_results_as_check(tmp_path, seed=4)


async def test_new_turn_reads_only_the_latest_turns(tmp_path, read_trace_ids):
    async with open_rig(tmp_path, reading={"max_spans": 100}) as rig:
        await evaluate_turns(rig, build_false_claim(), *build_plain_turns(160))
        for _ in range(windows.WINDOW_TURNS):
            read_trace_ids.clear()
            await evaluate_turns(rig, build_false_claim())
            assert len(set(read_trace_ids)) <= 11
        assert (await count_faults(rig))["error"] == rig.get_metric("tool_failures_total") == 7
        assert rig.get_metric("tokens_total", direction="input") == (160 + 2 * 7) * 100
        assert len(await rig.query_rows("SELECT 1 FROM checkpoints")) < 14


async def test_findings_are_neither_withdrawn_nor_repeated_as_windows_close(tmp_path, endpoint):
    rng = random.Random(1)
    webhooks = [{"url": endpoint.url, "min_severity": "info", "events": ["finding"]}]
    async with open_rig(tmp_path, webhooks=webhooks) as rig:
        await evaluate_turns(rig, *(build_random_turn(rng) for _ in range(18)), *build_plain_turns(3))
        findings, sent_count = await rig.load_findings("s"), len(await rig.query_rows("SELECT 1 FROM outbox"))
        for turn in build_plain_turns(9):
            await evaluate_turns(rig, turn)
            assert await rig.load_findings("s") == findings
        assert len(await rig.query_rows("SELECT 1 FROM outbox")) == sent_count == len(findings) > 3


async def test_late_span_withdraws_the_finding_of_an_old_turn(tmp_path, read_trace_ids):
    earlier = build_plain_turns(40)
    turn = build_turn("Book me in.", reply="I've booked your appointment.")
    late_span = turn.add_tool_span(*BOOK)
    late_span.start_time_unix_nano = late_span.end_time_unix_nano = turn.root.start_time_unix_nano + 1
    turn.children.remove(late_span)
    async with open_rig(tmp_path) as rig:
        await evaluate_turns(rig, *earlier, turn, *build_plain_turns(20))
        assert await count_faults(rig) == {"unbacked_claim": 1}
        read_trace_ids.clear()
        await rig.send([late_span])
        await rig.advance_clock(QUIET)
        assert await count_faults(rig) == {}
        assert earlier[0].id.hex() not in read_trace_ids


async def test_changed_settings_apply_to_old_turns(tmp_path):
    async with open_rig(tmp_path) as rig:
        await evaluate_turns(rig, build_false_claim(), *build_plain_turns(24))
    async with open_rig(tmp_path, rig.clock, detectors={"error": {"enabled": False}}) as rig:
        await evaluate_turns(rig, *build_plain_turns(1))
        assert await count_faults(rig) == {"ignored_error": 1}


async def test_expiry_of_old_turns_keeps_findings_and_counts(tmp_path):
    async with open_rig(tmp_path, reading={"max_spans": 30}) as rig:
        await evaluate_turns(rig, build_false_claim(), *build_plain_turns(24))
        await rig.advance_clock(10 * DAY)
        await evaluate_turns(rig, *build_plain_turns(24))
        assert await rig.query_rows("SELECT 1 FROM checkpoints")
        await rig.advance_clock(5 * DAY)
        assert not await rig.query_rows("SELECT 1 FROM checkpoints")
        await evaluate_turns(rig, *build_plain_turns(1))
        assert await count_faults(rig) == {"ignored_error": 1, "error": 1}
        assert rig.get_metric("tokens_total", direction="input") == 51 * 100
        await rig.advance_clock(15 * DAY)
        assert not await rig.query_rows("SELECT 1 FROM checkpoints")


async def test_each_turn_is_judged_once_and_keeps_its_score(tmp_path):
    with ScriptedJudge() as judge:
        config = judge.build_config({"metric": "answer_relevancy", "level": "trace"}, reading={"max_spans": 30})
        async with open_rig(tmp_path, **config) as rig:
            turns = build_plain_turns(36, history=[])
            for start in range(0, len(turns), 4):
                await evaluate_turns(rig, *turns[start : start + 4])
            assert len(judge.requests) == len(await load_scores(rig, "s")) == len(turns)


async def test_pages_ratings_and_search_reach_every_turn(tmp_path):
    first, *_, last = turns = [build_false_claim(), *build_plain_turns(24)]
    async with open_site(tmp_path, reading={"max_spans": 12}) as site:
        await site.ingest_traces(*turns)
        text = (await site.get_page("/sessions/s")).text
        assert "topic 23" in text and "topic 3?" not in text and "the reply claims success" in text
        for turn in (first, last):
            await site.get_page(f"/traces/{turn.id.hex()}")
            await site.post_json("/api/feedback", session_id="s", value=0)
            await site.ingest_traces(*build_plain_turns(7))
        assert (await count_faults(site.rig))["negative_feedback"] == 2
        await site.ingest_traces(build_turn("What is a zebra?"))
        assert await site.list_session_ids(q="zebra topic") == ["s"]
        words = " ".join(row[0] for row in await site.rig.query_rows("SELECT words FROM search_documents")).split()
        assert len(words) == len(set(words))


async def test_unreadable_checkpoint_is_discarded(tmp_path):
    async with open_rig(tmp_path) as rig:
        await evaluate_turns(rig, *build_plain_turns(9))
        await rig.database.run_transaction(lambda writer: writer.execute("UPDATE checkpoints SET state = ?", b"?"))
        await evaluate_turns(rig, build_false_claim())
        await evaluate_turns(rig, *build_plain_turns(1))
        assert await count_faults(rig) == {"ignored_error": 1, "error": 1}


async def test_erasure_leaves_no_quote_in_the_checkpoints_of_a_previous_session(tmp_path):
    anonymous = build_turn("Book me in.", (*BOOK[:2], TIMEOUT), reply="I've booked your appointment, Ingrid.")
    async with open_rig(tmp_path) as rig:
        await evaluate_turns(rig, anonymous, *build_plain_turns(12, attributes={"user.id": "first"}))
        assert "checkpoints" in await find_tables_with(rig, "Ingrid")
        await rig.send([anonymous.add_span("late", {"user.id": "second"})])
        [session_ids] = await rig.query_rows("SELECT session_id FROM traces WHERE session_id <> 's'")
        await rig.database.run_transaction(lambda transaction: erasure.erase_sessions(transaction, session_ids))
        assert await find_tables_with(rig, "Ingrid") == set()
