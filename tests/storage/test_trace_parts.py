"""A session that is one trace of more than `reading.max_spans` spans."""

import gzip
import random

import pytest

from storage import erasure, results, trace_parts
from storage.trace_parts import MAX_PARTS
from storage.usage import SessionCounts
from testkit.rig import open_rig
from testkit.spans import Trace, evaluate_session, summarize_findings, to_key_values
from tests.support.long_sessions import BOOK, TIMEOUT, describe_findings
from tests.support.reading import read_session
from tests.support.site import open_site
from tests.support.stored_text import find_tables_with
from trajectory.assembly import reader
from trajectory.otlp.schema import unpack_request
from trajectory.otlp.spans import parse_log_record

pytestmark = pytest.mark.anyio

DAY, TURN_TIMEOUT = 86400, 3661
READING = {"max_spans": 10}


def add_plain_turns(trace, count):
    for index in range(count):
        trace.add_user_message(f"What is topic {len(trace.children)}?")
        trace.add_reply(f"It is topic {index}.")


def add_booking(trace, result):
    trace.add_user_message("Book P-4821 in for 2026-10-20.")
    trace.add_tool_call(*BOOK[:2], result)
    return trace.add_reply("I've booked your appointment.")


def create_trace():
    """Its root is not an agent run, so each user message starts a turn."""
    trace = Trace()
    trace.root.ClearField("attributes")
    trace.root.name = "process"
    trace.root.attributes.extend(to_key_values({"session.id": "s", "user.id": "ingrid"}))
    return trace


async def evaluate_spans(rig, spans):
    assert not await rig.send(spans)
    await rig.advance_clock(61)
    await rig.advance_clock(TURN_TIMEOUT)


async def count_faults(rig, session_id):
    return {finding.detector: finding.count for finding in await rig.load_findings(session_id)}


async def test_any_batching_with_retransmissions_gives_the_results_of_check(tmp_path, each_database):
    trace, rng = create_trace(), random.Random(1)
    for _ in range(3):
        add_plain_turns(trace, 2)
        add_booking(trace, TIMEOUT)
        add_plain_turns(trace, 15)
    expected, spans = evaluate_session(trace, reading=READING), trace.spans
    assert {(item.detector, item.severity, item.count) for item in expected.findings} >= {
        ("ignored_error", "critical", 3)
    }
    async with open_rig(tmp_path, reading=READING) as rig:
        cuts = sorted(rng.sample(range(1, len(spans)), 5))
        for start, end in zip([0, *cuts], [*cuts, len(spans)], strict=True):
            await evaluate_spans(rig, [*rng.sample(spans[:start], min(start, 3)), *spans[start:end]])
        async with rig.database.begin_read() as connection:
            findings, unchecked = await results.load_results(connection, "s")
        assert describe_findings(findings) == describe_findings(expected.findings)
        assert unchecked == expected.unchecked
        assert await rig.query_rows("SELECT id, spans FROM sessions") == [("s", len(spans))]
        assert rig.get_metric("tool_failures_total") == 3
        await rig.database.run_transaction(lambda transaction: erasure.erase_sessions(transaction, ["s"]))
        assert not await rig.query_rows("SELECT 1 FROM traces")
        assert await find_tables_with(rig, "P-4821") == set()


async def test_new_turn_is_checked_by_reading_only_the_last_part(tmp_path, monkeypatch):
    trace = create_trace()
    add_plain_turns(trace, 52)
    async with open_rig(tmp_path, reading=READING) as rig:
        await evaluate_spans(rig, trace.children)
        read_ids, add_trace = set(), reader.SessionReader.add_trace
        monkeypatch.setattr(
            reader.SessionReader,
            "add_trace",
            lambda self, part, **options: read_ids.add(part.id) or add_trace(self, part, **options),
        )
        add_booking(trace, TIMEOUT)
        await evaluate_spans(rig, trace.children[52:])
        assert await count_faults(rig, trace.id.hex()) == {"ignored_error": 1, "error": 1}
        assert len(read_ids) == 1


@pytest.mark.parametrize("turn_count", [7, 8, 9, 10])
def test_turn_that_is_split_between_parts_has_no_finding(turn_count):
    trace = create_trace()
    add_plain_turns(trace, turn_count)
    trace.add_user_message("Book P-4821 in for 2026-10-20.")
    trace.add_model_call()
    trace.add_tool_span(*BOOK)  # No prompt shows it.
    trace.add_reply("I've booked your appointment.")
    evaluation = evaluate_session(trace, reading=READING)
    assert evaluation.findings == []
    assert any("split" in text for text in evaluation.session.incomplete)


def test_tool_span_that_arrives_in_the_next_part_gives_no_finding():
    trace = create_trace()
    add_plain_turns(trace, 9)
    trace.add_user_message("Book P-4821 in for 2026-10-20.")
    tool_span = trace.add_tool_span(*BOOK)
    trace.add_reply("I've booked your appointment.")
    others = [span for span in trace.children if span is not tool_span]
    assert evaluate_session([*others, tool_span, trace.root], reading=READING).findings == []


@pytest.mark.parametrize("max_spans", range(6, 10))
def test_failures_whose_retry_is_in_the_next_part_are_not_critical(max_spans):
    trace = Trace("s")
    trace.add_user_message("Find the bug.")
    for index in range(4):
        trace.add_tool_call("read_file", {"path": f"{index}.py"}, TIMEOUT if index < 3 else "pass")
    trace.add_reply("I found none.")
    findings = evaluate_session(trace, reading={"max_spans": max_spans}).findings
    assert [finding.severity for finding in findings if finding.detector == "error"] in (["info"], ["warn"])


def test_calls_that_a_later_part_replays_are_counted_once():
    trace = Trace("s")
    trace.add_user_message("Find the bug.")
    for index in range(8):
        trace.add_tool_call("read_file", {"path": f"{index}.py"}, TIMEOUT if index == 1 else "pass")
    trace.add_reply("I found none.")
    evaluation = evaluate_session(trace, reading={"max_spans": 6})
    assert SessionCounts.from_session(evaluation.session) == SessionCounts.from_session(read_session(trace))
    assert [(finding.detector, finding.count) for finding in evaluation.findings] == [("error", 1)]


def test_false_claim_in_the_last_part_of_one_turn_is_reported_or_unchecked():
    def evaluate_last_call(*call):
        trace = Trace("s")
        trace.add_user_message("Book P-4821 in for 2026-10-20.")
        for index in range(11):
            trace.add_tool_call("get_slots", {"day": index}, ["10:00"])
        trace.add_tool_call(*call)
        trace.add_reply("I've booked your appointment.")
        return evaluate_session(trace, reading=READING)

    assert summarize_findings(evaluate_last_call(*BOOK[:2], TIMEOUT), "ignored_error") == [("warn", 1)]
    assert "unbacked_claim" in {item.detector for item in evaluate_last_call("get_hours", {}, "9 to 5").unchecked}


async def test_later_parts_are_smaller_than_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_parts, "MAX_LATER_PART_SPANS", 4)
    trace = create_trace()
    add_plain_turns(trace, 20)
    async with open_rig(tmp_path, reading=READING) as rig:
        await evaluate_spans(rig, trace.spans)
        assert await rig.query_rows("SELECT spans FROM traces ORDER BY start_ns") == [(10,), (4,), (4,), (3,)]
        assert await rig.query_rows("SELECT id, spans FROM sessions") == [("s", 21)]


async def test_spans_after_the_last_part_are_refused(tmp_path):
    trace = create_trace()
    add_plain_turns(trace, 2 * MAX_PARTS + 2)
    async with open_rig(tmp_path, reading={"max_spans": 2}) as rig:
        assert (await rig.send(trace.spans)).total() == 3
        assert await rig.query_rows("SELECT session_id, sum(spans), sum(refused) FROM traces GROUP BY 1") == [
            ("s", 2 * MAX_PARTS, 3)
        ]


async def test_trace_continues_after_its_first_part_has_expired(tmp_path, each_database):
    trace = create_trace()
    async with open_rig(tmp_path, reading=READING) as rig:
        for turn_count, days in ((10, 10), (15, 5), (22, 0)):
            add_plain_turns(trace, turn_count)
            await evaluate_spans(rig, trace.children[-turn_count:])
            await rig.advance_clock(days * DAY)
        add_booking(trace, TIMEOUT)
        await evaluate_spans(rig, trace.children[-3:])
        assert await count_faults(rig, trace.id.hex()) == {"ignored_error": 1, "error": 1}
        await evaluate_spans(rig, [trace.root])
        rows = await rig.query_rows("SELECT session_id, spans FROM traces ORDER BY start_ns")
        assert rows == [("s", span_count) for span_count in (0, 10, 10, 10, 10, 1)]
        await rig.send(Trace("s", attributes={"user.id": "ingrid"}).spans)
        await rig.advance_clock(13 * DAY)
        await rig.send(Trace("s", attributes={"user.id": "ingrid"}).spans)
        await rig.advance_clock(2 * DAY)
        assert await rig.query_rows("SELECT spans FROM traces") == [(1,)]


async def test_trace_id_finds_a_span_of_any_part(tmp_path, each_database):
    trace = create_trace()
    add_plain_turns(trace, 25)
    path = f"/api/traces/{trace.id.hex()}"
    async with open_site(tmp_path, reading=READING) as site:
        await evaluate_spans(site.rig, trace.children[:10])
        await site.rig.advance_clock(10 * DAY)
        await evaluate_spans(site.rig, trace.spans[10:])
        for span in trace.spans[::5]:
            assert (await site.get_json(path, span=span.span_id.hex()))["span"]["id"] == span.span_id.hex()
        for span_id in ("0" * 16, "not hex"):
            await site.get_json(path, 404, span=span_id)
        await site.get_json(path[:-2], 404)
        await site.rig.advance_clock(5 * DAY)
        await site.get_json(path, 404, span=trace.children[0].span_id.hex())
        assert (await site.get_json(path))["span"]["id"] == trace.children[10].span_id.hex()
        assert (await site.get_json(f"/api/sessions/{trace.id.hex()}"))["id"] == "s"


async def test_pages_ratings_and_events_reach_a_later_part(tmp_path, endpoint):
    trace = create_trace()
    add_plain_turns(trace, 32)
    claim = add_booking(trace, TIMEOUT)
    async with open_site(tmp_path, reading=READING, forward=[{"url": endpoint.url}]) as site:
        await site.ingest_traces(trace)
        await site.post_json("/api/feedback", session_id="s", value=0)
        await evaluate_spans(site.rig, [])
        findings = {finding.detector: finding for finding in await site.rig.load_findings("s")}
        assert "negative_feedback" in findings
        part_id = findings["ignored_error"].evidence[0].trace_id
        assert part_id.startswith(trace.id.hex()) and part_id != trace.id.hex()
        assert "booked your appointment" in (await site.get_page("/sessions/s")).text
        await site.get_page(f"/traces/{part_id}", span=claim.span_id.hex())
        await site.get_page(f"/traces/{trace.id.hex()}")
    bodies = [gzip.decompress(request.body) for request in endpoint.received if request.path.endswith("logs")]
    records = [record for body in bodies for batch in unpack_request("logs", body) for record in batch.records]
    assert {parse_log_record(record).trace_id for record in records} == {trace.id}
