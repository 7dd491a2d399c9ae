import pytest

from collector.ingest.intake import UNATTRIBUTED_EVALUATION_REASON
from sidelong.erasure import forget_sessions
from testkit import databases
from testkit.judges import ScriptedJudge, build_verdict
from testkit.spans import build_log_record, build_logs_request
from tests.support.site import build_booking_trace, build_failed_booking_trace, open_site
from tests.support.stored_text import find_tables_with

pytestmark = pytest.mark.anyio

SECONDS_PER_DAY = 86400
SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


async def post_rating(site, session_id, value, **fields):
    return await site.post_json("/api/feedback", session_id=session_id, value=value, **fields)


async def load_ratings(site, session_id):
    ratings = (await site.get_json(f"/api/sessions/{session_id}"))["feedback"]
    return [(rating["value"], rating["comment"]) for rating in ratings]


async def list_issue_sizes(site):
    return await site.rig.query_rows(
        "SELECT detector, count(*) FROM issues JOIN occurrences ON issue_id = id GROUP BY id, detector"
    )


async def test_rating_counts_before_spans_while_open_and_after_close(each_database, site):
    assert await post_rating(site, "early", 0) == {"session_id": "early", "has_spans": False}
    await site.rig.advance_clock(120)
    assert await site.list_session_ids() == []
    await site.ingest_traces(*map(build_booking_trace, ("early", "open", "closed", "liked", "unrated")), wait=1)
    assert await post_rating(site, "open", 0.2) == {"session_id": "open", "has_spans": True}
    await site.rig.advance_clock(3600)
    seconds = (await site.get_json("/api/details/closed"))["seconds"]
    await post_rating(site, "closed", 0, comment=f"<b>Wrong</b> day, key {SECRET}")
    await post_rating(site, "liked", 1)
    [(value, comment)] = await load_ratings(site, "closed")
    assert value == 0 and comment.startswith("<b>Wrong</b> day, key ") and SECRET not in comment
    assert comment in (await site.get_page("/sessions/closed")).text

    await site.rig.advance_clock(61)
    assert {key: await site.list_session_ids(feedback=key) for key in ("negative", "positive", "any", "none")} == {
        "negative": ["closed", "early", "open"],
        "positive": ["liked"],
        "any": ["closed", "early", "liked", "open"],
        "none": ["unrated"],
    }
    assert await list_issue_sizes(site) == [("negative_feedback", 3)]
    assert await site.list_session_ids(q="wrong day") == ["closed"]
    assert (await site.get_json("/api/details/closed"))["seconds"] == seconds
    assert await find_tables_with(site.rig, SECRET) == set()

    await post_rating(site, "open", 1)
    await site.rig.advance_clock(61)
    assert await site.list_session_ids(feedback="positive") == ["liked", "open"]
    assert await list_issue_sizes(site) == [("negative_feedback", 2)]
    assert [item["replaced"] for item in (await site.get_json("/api/sessions/open"))["feedback"]] == [True, False]


async def test_event_needs_a_trace_id_or_a_session_id(site):
    await site.ingest_traces(trace := build_booking_trace())
    records = [
        build_log_record(trace.root, "gen_ai.evaluation.result", {"gen_ai.evaluation.score.value": value} | attributes)
        for value, attributes in [(0.1, {}), (0.2, {"session.id": "c-1"}), (0.3, {})]
    ]
    records[0].span_id = b""
    for record in records[1:]:
        record.trace_id = record.span_id = b""
    rejected = await site.rig.pipeline.ingest("logs", "protobuf", build_logs_request(records).SerializeToString())
    assert rejected == {UNATTRIBUTED_EVALUATION_REASON: 1}
    assert await load_ratings(site, "c-1") == [(0.1, None), (0.2, None)]


async def test_own_forwarded_events_are_not_feedback(tmp_path, endpoint):
    async with open_site(tmp_path, forward=[{"url": endpoint.url, "signals": ["logs"]}]) as site:
        await site.ingest_traces(build_failed_booking_trace())
        assert await find_tables_with(site.rig, "gen_ai.evaluation.result") == {"chunks"}
        assert await load_ratings(site, "c-1") == []


async def test_rating_follows_its_trace_and_a_hashed_session_id(each_database, tmp_path):
    async with open_site(tmp_path, redaction={"hash_attributes": ["session.id"]}) as site:
        await site.ingest_traces((late_root := build_booking_trace("c-1")).children)
        await post_rating(site, late_root.id.hex(), 0)
        await site.rig.advance_clock(61)
        await site.ingest_traces([late_root.root], build_booking_trace("c-2"))
        await post_rating(site, "c-2", 0)
        await site.rig.advance_clock(61)
        session_ids = await site.list_session_ids()
        assert len(session_ids) == 2 and "c-2" not in session_ids
        assert sorted(row[0] for row in await site.rig.query_rows("SELECT session_id FROM feedback")) == session_ids


async def test_retention_deletes_comment_and_forget_the_rating(each_database, tmp_path):
    async with open_site(tmp_path, db=databases.get_database_url(tmp_path)) as site:
        await site.ingest_traces(build_booking_trace("c-1"))
        await site.rig.advance_clock(2 * SECONDS_PER_DAY)
        for session_id in ("c-1", "never-sent"):
            await post_rating(site, session_id, 0, comment="xylophone")
        await site.rig.advance_clock(61)
        await site.rig.advance_clock(13 * SECONDS_PER_DAY)  # The spans expire before the comment.
        assert (await site.get_json("/api/details/c-1"))["expired"]
        await site.rig.advance_clock(2 * SECONDS_PER_DAY)
        assert await find_tables_with(site.rig, "xylophone") == set()
        assert await load_ratings(site, "c-1") == [(0, None)]
        assert await site.list_session_ids(feedback="negative") == ["c-1"]
        assert "retention" in (await site.post_json("/api/feedback", 409, session_id="c-1", value=1))["error"]
        await forget_sessions(site.rig.pipeline.config, ["c-1"], [], dry_run=False)
        assert await site.rig.query_rows("SELECT * FROM feedback") == []


async def test_binding_judges_a_closed_session_once_it_is_rated_negatively(tmp_path):
    with ScriptedJudge() as judge:
        judge.default_response = build_verdict(0.9, "Fine.")
        config = judge.build_config({"metric": "tools_error", "where": {"feedback": "negative"}})
        async with open_site(tmp_path, **config) as site:
            await site.ingest_traces(*map(build_booking_trace, ("disliked", "liked", "unrated")))
            assert judge.requests == []
            await post_rating(site, "disliked", 0)
            await post_rating(site, "liked", 1)
            await site.rig.advance_clock(61)
            assert await site.list_session_ids(score="passed") == ["disliked"]


async def test_invalid_rating_is_rejected_with_its_cause(site):
    for key, value in [("value", 5), ("value", -0.1), ("value", "good"), ("session_id", ""), ("comment", "x" * 10_001)]:
        response = await site.post_json("/api/feedback", 400, **{"session_id": "c-1", "value": 1} | {key: value})
        assert response["error"].startswith(key)
