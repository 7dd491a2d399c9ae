"""Expiry, the size limit and `forget`."""

import random

import anyio
import pytest

from storage import labels
from storage.labels import Label
from testkit import databases
from testkit.judges import ScriptedJudge, build_verdict, load_scores
from testkit.process import run_sidelong
from testkit.rig import open_rig
from testkit.spans import Trace, build_critical_trace
from tests.support.stored_text import find_tables_with

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]

DAY = 86400


def build_sensitive_trace(session, **options):
    trace = Trace(session, **options)
    trace.add_user_message("PRIVATE")
    for day in range(3):
        trace.add_tool_call("get_slots", {"day": day}, {"error": "PRIVATE"})
    trace.add_reply("Sorry.")
    return trace


async def add_label(rig, session_id):
    async with rig.database.begin_transaction() as transaction:
        await labels.save_labels(transaction, [Label(session_id, "finding", "error", "", True)])


@pytest.fixture
def config(endpoint):
    with ScriptedJudge() as judge:
        judge.default_response = build_verdict(0.2, "PRIVATE", [2])
        yield judge.build_config({"metric": "tools_error", "severity": "warn"}, webhooks=[{"url": endpoint.url}])


async def test_content_expires_before_metadata(tmp_path, config):
    async with open_rig(tmp_path, **config) as rig:
        await rig.send(build_sensitive_trace("the-session").spans)
        await rig.advance_clock(60)
        await rig.advance_clock(14 * DAY - 61)
        assert await find_tables_with(rig, "PRIVATE") >= {"findings", "scores"}
        await rig.advance_clock(2)
        assert (await find_tables_with(rig, "PRIVATE"), await rig.query_rows("SELECT * FROM chunks")) == (set(), [])
        assert {finding.detector for finding in await rig.load_findings("the-session")} == {"error", "failed_score"}
        assert [score.score for score in await load_scores(rig, "the-session")] == [0.2]
        await rig.advance_clock(76 * DAY + 60)
        assert await find_tables_with(rig, "the-session") == set()
        assert [rig.get_metric("sessions_expired_total", reason=reason) for reason in ("content", "metadata")] == [1, 1]


async def test_failure_after_content_expiry_is_reported_again(tmp_path, endpoint):
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url}]) as rig:
        for _ in range(2):
            await rig.send(build_critical_trace("s").spans)
            await rig.advance_clock(60)
            await rig.advance_clock(15 * DAY)
        assert (rig.get_metric("findings_total"), rig.get_metric("tool_calls_total")) == (2, 6)
    assert len({event["data"]["id"] for event in endpoint.events}) == 2


async def test_only_labelled_sessions_are_exempt_from_expiry(tmp_path):
    async with open_rig(tmp_path) as rig:
        await rig.send(build_critical_trace("labelled").spans + build_critical_trace("old").spans)
        await add_label(rig, "labelled")
        for _ in range(10):
            await rig.send(Trace("continued").spans)
            await rig.advance_clock(60)
            await rig.advance_clock(10 * DAY)
        retained = await rig.query_rows(
            "SELECT session_id, count(*) FROM traces GROUP BY session_id ORDER BY session_id"
        )
        assert retained == [("continued", 1), ("labelled", 1)]


@pytest.mark.slow
async def test_size_limit_deletes_oldest_evaluated_content_first(tmp_path):
    random_text = random.Random(0)
    async with open_rig(tmp_path, retention={"max_size": "2MB"}) as rig:
        for index in range(60):
            trace = Trace(f"s{index:02}")
            trace.add_span("step", {"payload": random_text.randbytes(44_000).hex(" ", 3)})
            await rig.send(trace.spans)
            await rig.advance_clock(60 if index < 50 else 1)
        retained = sorted(session_id for (session_id,) in await rig.query_rows("SELECT session_id FROM traces"))
        assert await rig.database.get_size() <= 2 * 10**6
        assert 20 <= len(retained) <= 40
        assert retained == [f"s{index:02}" for index in range(60 - len(retained), 60)]
        assert await rig.query_rows("SELECT count(*) FROM sessions") == [(50,)]


async def run_forget(directory, *arguments):
    return await anyio.to_thread.run_sync(
        lambda: run_sidelong("forget", *arguments, "--db", databases.get_database_url(directory), cwd=directory)
    )


async def test_forget_erases_a_session_from_every_table_and_from_the_disk(tmp_path, config):
    async with open_rig(tmp_path, **config) as rig:
        trace = build_sensitive_trace("the/session")
        for spans in (trace.children, [trace.root], build_critical_trace("another").spans):
            await rig.send(spans)
            await rig.advance_clock(60)
        await add_label(rig, "the/session")
        assert await find_tables_with(rig, "the/session") >= {
            "sessions",
            "traces",
            "findings",
            "scores",
            "labels",
            "outbox",
        }
        assert (await run_forget(tmp_path, "the/session")).stdout == "the/session\nErased 1 session.\n"
        for text in ("the/session", trace.id.hex(), "PRIVATE\\"):
            assert await find_tables_with(rig, text) == set()
        assert await rig.query_rows("SELECT count(*) FROM chunks") == [(1,)]
        assert not [file for file in tmp_path.glob("sidelong.db*") if b"the/session" in file.read_bytes()]
        assert (await run_forget(tmp_path, "the/session")).returncode == 2


@pytest.mark.slow
async def test_forget_rejects_unknown_id_and_resolves_ids_from_any_table(tmp_path):
    async with open_rig(tmp_path) as rig:
        await add_label(rig, "only-labelled")
        assert "typo: no such session" in (await run_forget(tmp_path, "only-labelled", "typo")).stderr
        assert (await run_forget(tmp_path, "only-labelled")).returncode == 0
        assert await find_tables_with(rig, "only-labelled") == set()


@pytest.mark.slow
async def test_forget_matches_attribute_in_any_stored_form(tmp_path):
    async with open_rig(tmp_path) as rig:
        await rig.send(Trace("plain", attributes={"user.id": 8841}).spans)
        await rig.send(Trace("resource").spans, resource={"user.id": "8841"})
    async with open_rig(tmp_path, redaction={"hash_attributes": ["user.id"]}) as rig:
        (hashed := Trace("hashed")).add_span("step", {"user.id": "8841"})
        await rig.send(hashed.spans + Trace("another", attributes={"user.id": "88410", "order": 8841}).spans)
        for flags, remaining in ((["--dry-run"], 4), ([], 1)):
            result = await run_forget(tmp_path, "--attribute", "user.id=8841", *flags)
            assert result.stdout.split()[:3] == ["hashed", "plain", "resource"]
            assert len(await rig.query_rows("SELECT * FROM traces")) == remaining


@pytest.mark.slow
async def test_forget_finds_a_user_after_the_content_expired_and_reports_what_it_cannot_match(tmp_path):
    async with open_rig(tmp_path, reading={"user_attributes": ["app.customer"]}) as rig:
        for index, key in enumerate(("user.id", "enduser.id", "app.customer")):
            (trace := Trace(key, attributes={"app.plan": "gold"})).add_span("step", {key: f"customer-{index}"})
            await rig.send(trace.spans)
        await rig.send(Trace("another", attributes={"user.id": "customer-1"}).spans)
        await rig.advance_clock(60)
        await rig.advance_clock(15 * DAY)
        assert await find_tables_with(rig, "customer-") == set()
        for index, key in enumerate(("user.id", "enduser.id", "app.customer")):
            result = await run_forget(tmp_path, "--attribute", f"{key}=customer-{index}")
            assert (result.returncode, result.stdout) == (0, f"{key}\nErased 1 session.\n")
        await rig.send(Trace("recent", attributes={"app.plan": "gold"}).spans)
        result = await run_forget(tmp_path, "--attribute", "app.plan=gold")
        assert (result.returncode, result.stdout) == (1, "recent\nErased 1 session.\n")
        assert "app.plan cannot be matched in the expired content of 1 session" in result.stderr
        await rig.advance_clock(76 * DAY + 60)
        assert await rig.query_rows("SELECT * FROM expired_attributes") == []


@pytest.mark.slow
async def test_digest_is_rebuilt_without_erased_session(tmp_path, endpoint):
    endpoint.status = 500
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url, "rate_limit": {"messages": 1}}]) as rig:
        await rig.send([span for session in ("gone", "a", "b") for span in build_critical_trace(session).spans])
        await rig.advance_clock(60)
        await run_forget(tmp_path, "gone")
        endpoint.status = 200
        await rig.advance_clock(60)
        assert await find_tables_with(rig, "gone") == set()
    assert [event["data"]["count"] for event in endpoint.events] == [2]
