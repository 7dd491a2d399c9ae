"""Sessions, the quiet window and repeated evaluation, on a fake clock."""

import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from collector.ingest.receivers.errors import RequestRejectedError
from storage import open_sessions, traces
from testkit.endpoint import Endpoint
from testkit.rig import FakeClock, open_rig
from testkit.spans import Trace, build_log_record, build_logs_request, evaluate_sessions

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]


@pytest.fixture
async def rig(tmp_path, endpoint):
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url, "min_severity": "warn"}]) as rig:
        yield rig


def build_failing_trace(session, failures=1, **options):
    trace = Trace(session, **options)
    for index in range(failures):
        trace.add_tool_span("get_slots", {"day": f"{trace.id.hex()}-{index}"}, {"error": "closed"})
    return trace


def list_sent_findings(endpoint):
    return [
        (event["data"]["detector"], event["data"]["severity"], event["data"]["session_id"]) for event in endpoint.events
    ]


async def test_a_session_is_evaluated_a_minute_after_its_last_span_arrived(rig):
    trace = build_failing_trace("s")
    await rig.send([trace.root])
    await rig.advance_clock(40)
    await rig.send(trace.children)
    await rig.advance_clock(59)
    assert (await rig.is_open("s"), await rig.load_findings("s")) == (True, [])
    await rig.advance_clock(1)
    assert (await rig.is_open("s"), [finding.detector for finding in await rig.load_findings("s")]) == (
        False,
        ["error"],
    )


async def test_resent_span_does_not_reopen_session(rig):
    await rig.send(spans := build_failing_trace("s").spans)
    await rig.advance_clock(60)
    await rig.send(spans)
    assert not await rig.is_open("s")
    assert await rig.query_rows("SELECT count(*) FROM chunks") == [(1,)]


async def test_a_busy_session_is_evaluated_every_max_wait(rig):
    counts = []
    for _ in range(12):
        await rig.send(build_failing_trace("s").spans)
        await rig.advance_clock(50)
        counts += [sum(finding.count for finding in await rig.load_findings("s") if finding.detector == "error")]
    assert counts == [0] * 5 + [6] * 6 + [12]
    assert await rig.is_open("s")
    await rig.advance_clock(10)
    assert (await rig.is_open("s"), rig.get_metric("sessions_evaluated_total")) == (False, 1)


async def test_a_late_turn_is_counted_once_and_sent_again_only_when_more_severe(rig, endpoint):
    for _ in range(4):
        trace = build_failing_trace("s")
        trace.add_model_call()
        await rig.send(trace.spans)
        await rig.advance_clock(60)
    assert list_sent_findings(endpoint) == [
        ("error", "warn", "s"),
        ("error", "critical", "s"),
        ("retry_loop", "warn", "s"),
    ]
    assert len({event["data"]["id"] for event in endpoint.events[:2]}) == 1
    assert rig.get_metric("findings_total", detector="error") == 2
    assert rig.get_metric("sessions_evaluated_total") == rig.get_metric("session_duration_seconds_count") == 1
    assert rig.get_metric("tool_calls_total") == rig.get_metric("tool_failures_total", tool="get_slots") == 4
    assert rig.get_metric("tool_duration_seconds_count") == 4
    assert rig.get_metric("tokens_total", direction="input", agent="scheduler") == 400


@pytest.mark.parametrize("has_earlier_turn", [False, True])
async def test_late_root_moves_findings_to_its_session(rig, endpoint, has_earlier_turn):
    if has_earlier_turn:
        await rig.send(Trace("s").spans)
    trace = build_failing_trace("s")
    await rig.send(trace.children)
    await rig.advance_clock(60)
    await rig.send([trace.root])
    assert await rig.is_open("s")
    await rig.advance_clock(60)
    [finding], [event] = await rig.load_findings("s"), endpoint.events
    assert (event["data"]["id"], event["data"]["session_id"]) == (finding.id, trace.id.hex())
    assert rig.get_metric("findings_total") == rig.get_metric("tool_calls_total") == 1
    assert await rig.query_rows("SELECT id FROM sessions") == [("s",)]
    async with rig.database.begin_read() as connection:
        assert await traces.resolve_session_id(connection, trace.id.hex()) == "s"


async def test_traces_that_pass_through_one_provisional_session_are_each_reported(rig, endpoint):
    for session in ("a", "b"):
        trace = build_failing_trace(session)
        trace.add_span("step", {"gen_ai.conversation.id": "default"})
        for spans in (trace.children, [trace.root]):
            await rig.send(spans)
            await rig.advance_clock(60)
    assert len({event["data"]["id"] for event in endpoint.events}) == len(endpoint.events) == 2


async def test_a_finding_follows_two_moves_between_evaluations(rig, endpoint):
    trace = build_failing_trace("s")
    earlier, later = (trace.add_span("step", {"session.id": session}) for session in ("second", "first"))
    await rig.send([*Trace("first").spans, trace.children[0], later])
    await rig.advance_clock(60)
    for span in (earlier, trace.root):
        await rig.send([span])
    await rig.advance_clock(60)
    for table in ("findings", "occurrences", "outbox"):
        assert await rig.query_rows(f"SELECT session_id FROM {table}") == [("s",)]
    assert len(endpoint.events) == rig.get_metric("findings_total") == 1


async def test_a_finding_that_no_longer_holds_is_withdrawn(rig, endpoint):
    trace = Trace("s")
    polls = [
        trace.add_tool_span("get_job", {}, {"state": state}) for state in ("running", "running", "running", "done")
    ]
    await rig.send([trace.root, *polls[:3]])
    await rig.advance_clock(60)
    await rig.send(polls)
    await rig.advance_clock(60)
    assert [(finding.detector, finding.severity) for finding in await rig.load_findings("s")] == [
        ("redundancy", "info")
    ]
    assert list_sent_findings(endpoint) == [("retry_loop", "warn", "s")] * 2
    assert [event["type"] for event in endpoint.events] == ["finding", "finding.withdrawn"]


async def test_log_records_alone_create_no_session(rig):
    record = build_log_record(Trace().root, "gen_ai.user.message", body={"content": "Hello"})
    await rig.pipeline.ingest("logs", "protobuf", build_logs_request([record]).SerializeToString())
    await rig.advance_clock(60)
    assert (rig.get_metric("log_records_received_total"), rig.get_metric("sessions_evaluated_total")) == (1, 0)
    assert await rig.query_rows("SELECT * FROM open_sessions") == []


async def test_expired_lease_is_reacquired_and_renewed_lease_is_not(rig):
    await rig.send(build_failing_trace("s").spans)
    rig.clock.now += 60
    lease = open_sessions.create_lease()
    async with rig.database.begin_transaction() as transaction:
        leased_sessions = await open_sessions.acquire_sessions(transaction, lease, is_isolated=False, limit=10)
    await rig.advance_clock(9)
    await lease.renew(rig.database, ["s"])
    await rig.advance_clock(9)
    assert await rig.is_open("s")
    await rig.advance_clock(1)
    assert not await rig.is_open("s")
    async with rig.database.begin_transaction() as transaction:
        assert (
            await open_sessions.release_sessions(
                transaction, lease, leased_sessions, open_sessions.EvaluationWindow(60, 300)
            )
            == set()
        )


async def test_spans_that_arrive_during_an_evaluation_keep_the_session_open(rig, monkeypatch):
    evaluate = rig.pipeline.engine.evaluate_in_stages

    def evaluate_with_concurrent_turn(*arguments, **options):
        monkeypatch.undo()
        anyio.from_thread.run(rig.send, build_failing_trace("s").spans)
        return evaluate(*arguments, **options)

    monkeypatch.setattr(rig.pipeline.engine, "evaluate_in_stages", evaluate_with_concurrent_turn)
    await rig.send(build_failing_trace("s").spans)
    await rig.advance_clock(60)
    assert await rig.is_open("s")
    await rig.advance_clock(60)
    assert [finding.count for finding in await rig.load_findings("s")] == [2]


async def test_an_evaluation_in_progress_does_not_withdraw_a_finding_that_joins_its_session(rig, endpoint, monkeypatch):
    *children, root = build_failing_trace("s", failures=10).spans
    await rig.send(children)
    await rig.advance_clock(60)
    evaluate = rig.pipeline.engine.evaluate_in_stages

    def evaluate_with_concurrent_root(*arguments, **options):
        monkeypatch.undo()
        anyio.from_thread.run(rig.send, [root])
        return evaluate(*arguments, **options)

    monkeypatch.setattr(rig.pipeline.engine, "evaluate_in_stages", evaluate_with_concurrent_root)
    await rig.send(Trace("s").spans)
    await rig.advance_clock(60)
    await rig.advance_clock(60)
    [finding] = [finding for finding in await rig.load_findings("s") if finding.severity == "critical"]
    assert [event["type"] for event in endpoint.events if event["data"]["id"] == finding.id] == ["finding"]


async def test_a_restart_keeps_deadlines_and_masks(tmp_path):
    clock = FakeClock()
    for _ in range(3):
        async with open_rig(tmp_path, clock) as rig:
            trace = Trace("s")
            trace.add_tool_span("log_in", {"password": "hunter2"}, "welcome")
            await rig.send(trace.spans)
    async with open_rig(tmp_path, clock) as rig:
        await rig.advance_clock(60)
        assert [finding.detector for finding in await rig.load_findings("s")] == ["retry_loop"]


def test_session_over_span_limit_is_checked_whole_and_marked_incomplete():
    [evaluation] = evaluate_sessions(*(build_failing_trace("s") for _ in range(4)), reading={"max_spans": 3}).values()
    assert (evaluation.session.spans, [finding.count for finding in evaluation.findings]) == (8, [4])
    assert evaluation.session.incomplete[0].startswith("the first 4 spans are over the limit")


@pytest.mark.parametrize("key", ["session.id", "gen_ai.conversation.id", "session_id", "app.ticket"])
@pytest.mark.parametrize(("value", "expected"), [("a/b c", "a/b c"), (17, "17")])
def test_any_span_can_set_session_id(key, value, expected):
    trace = Trace()
    trace.add_span("step", {key: value})
    assert list(evaluate_sessions(trace, reading={"session_attributes": ["app.ticket"]})) == [expected]


def test_root_session_id_takes_precedence_in_any_order():
    trace = Trace(attributes={"session_id": "root"})
    child = trace.add_span("step", {"session.id": "child"})
    assert list(evaluate_sessions([child], [trace.root])) == list(evaluate_sessions([trace.root], [child])) == ["root"]


def test_ids_too_long_for_a_key_stay_distinct():
    assert len(evaluate_sessions(Trace("x" * 999 + "a"), Trace("x" * 999 + "b"), Trace("\0"), Trace("\ufffd"))) == 4


def generate_traffic():
    stuck, wasteful = Trace("stuck"), Trace("wasteful")
    stuck.add_user_message("Any slots?")
    for _ in range(3):
        stuck.add_tool_call("get_slots", {"day": 1}, {"error": "closed"})
    stuck.add_reply("Sorry, I could not look.")
    turns = [wasteful, wasteful.start_next_turn()]
    for index, turn in enumerate(turns):
        turn.add_user_message(f"Question {index}")
        turn.add_tool_call("get_plan", {}, {"plan": "team"}, with_span=False)
        turn.add_reply("The team plan.")
    return [span for trace in (stuck, *turns, build_failing_trace(None)) for span in trace.spans]


SPANS = generate_traffic()


async def run_batches(batches):
    """Returns the final findings and the webhooks that were sent."""
    with tempfile.TemporaryDirectory() as directory, Endpoint() as endpoint:
        async with open_rig(Path(directory), webhooks=[{"url": endpoint.url, "min_severity": "info"}]) as rig:
            for spans, delay in batches:
                await rig.send(spans)
                await rig.advance_clock(delay)
            await rig.advance_clock(60)
            sessions = await rig.query_rows("SELECT id, spans FROM sessions ORDER BY id")
            findings = {
                row: [finding.without_evidence() | {"id": ""} for finding in await rig.load_findings(row[0])]
                for row in sessions
            }
    return findings, endpoint.events


@settings(max_examples=16, phases=[Phase.generate])  # Shrinking would take minutes.
@given(st.data())
def test_any_order_batching_and_repetition_gives_the_same_findings(data):
    repeats = data.draw(st.lists(st.sampled_from(SPANS), max_size=8))
    spans, batches = data.draw(st.permutations(SPANS + repeats)), []
    while spans:
        size = data.draw(st.integers(1, 8))
        batches.append((spans[:size], data.draw(st.sampled_from([0, 30, 61]))))
        spans = spans[size:]
    expected, _ = anyio.run(run_batches, [(SPANS, 0)])
    findings, webhooks = anyio.run(run_batches, batches)
    assert {finding["detector"] for actual in expected.values() for finding in actual} == {
        "error",
        "retry_loop",
        "redundancy",
        "gave_up",
    }
    assert findings == expected
    notified = {}
    for event in webhooks:
        finding_id, severity = event["data"]["id"], event["data"]["severity"]
        if event["type"] == "finding.withdrawn":
            assert notified.pop(finding_id, None)
        else:
            assert severity not in notified.setdefault(finding_id, [])
            notified[finding_id].append(severity)


@pytest.mark.parametrize("restart", [False, True])
async def test_deadlines_are_clamped_after_clock_moves_backwards(tmp_path, endpoint, restart):
    clock, config = FakeClock(), {"webhooks": [{"url": endpoint.url}]}
    async with AsyncExitStack() as stack:
        rig = await stack.enter_async_context(open_rig(tmp_path, clock, **config))
        endpoint.status = 500
        await rig.send(build_failing_trace("owed", 3).spans)
        await rig.advance_clock(60)
        await rig.send(build_failing_trace("open", 3).spans)
        endpoint.status = 200
        if restart:
            await stack.aclose()
            rig = await stack.enter_async_context(open_rig(tmp_path, clock, **config))
        await rig.advance_clock(-3600)
        await rig.advance_clock(60)
    assert [session for _, _, session in list_sent_findings(endpoint)] == ["owed", "open"]


async def test_spans_are_rejected_only_while_evaluation_lags(rig):
    await rig.send([Trace(f"s{index}").root for index in range(200)])
    rig.clock.now += 3600  # A backlog from before a restart is not an overload.
    await rig.pipeline.batch_scheduler.step()
    await rig.send(Trace("accepted").spans)
    rig.clock.now += 61
    await rig.pipeline.batch_scheduler.step()
    with pytest.raises(RequestRejectedError, match="behind"):
        await rig.send(Trace("refused").spans)
    await rig.advance_clock(0)
    await rig.send(Trace("accepted again").spans)


async def test_unreadable_session_is_unchecked_with_reason(rig):
    await rig.send(build_failing_trace("broken").spans)
    async with rig.database.begin_transaction() as transaction:
        await transaction.execute("UPDATE chunks SET data = ?", b"not a chunk")
    await rig.send(build_failing_trace("fine").spans)
    await rig.advance_clock(60)
    [(unchecked,)] = await rig.query_rows("SELECT unchecked FROM sessions WHERE id = 'broken'")
    assert "could not be read" in unchecked
    assert (len(await rig.load_findings("fine")), rig.get_metric("evaluation_errors_total")) == (1, 1)
    assert not await rig.is_open("broken")
