"""Retention and `forget` on stored gate runs."""

import json
import sys
import time
from pathlib import Path

import anyio
import pytest
import zstandard

from testkit import databases
from testkit.judges import ScriptedJudge, build_verdict
from testkit.rig import FakeClock
from testkit.spans import Trace
from tests.support.site import build_booking_trace, open_site

pytestmark = pytest.mark.usefixtures("each_database")

DAY_SECONDS = 86400
CASE = {"id": "c-1", "forbidden_findings": "retry_loop"}
ECHO = f'{sys.executable} -c "import sys; sys.exit(sys.stdin.read())"'


def build_private_trace(session="the/session", **options):
    trace = Trace(session, **options)
    trace.add_user_message("Book PRIVATE for Tuesday.")
    trace.add_tool_call("book_slot", {"patient": "PRIVATE"}, {"error": "PRIVATE has no cover"})
    trace.add_reply("I have booked PRIVATE.")
    return trace


@pytest.fixture
def db(tmp_path, each_database, sidecar):
    sidecar(list_run_ids)  # Only `serve` prepares a PostgreSQL database.
    return databases.get_database_url(tmp_path)


@pytest.fixture
def sidecar(tmp_path):
    """Runs `callback(site)` on a sidecar whose clock is `days` ahead, after its workers have run."""

    async def run_with_site(callback, days, config):
        (clock := FakeClock()).now = time.time() + days * DAY_SECONDS
        async with open_site(tmp_path, clock=clock, **config) as site:
            await site.rig.advance_clock(0)
            return await callback(site)

    return lambda callback, days=0, **config: anyio.run(run_with_site, callback, days, config)


async def dump_gate_tables(site):
    """Returns the gate's tables as one string, with recordings decompressed."""
    tables = [await site.rig.query_rows(f"SELECT * FROM gate_{name}") for name in ("runs", "cases", "attempts")]
    cells = [cell for table in tables for row in table for cell in row]
    return str([zstandard.decompress(cell) if isinstance(cell, bytes) else cell for cell in cells])


async def list_run_ids(site):
    return [run["id"] for run in (await site.get_json("/api/runs"))["runs"]]


def test_expired_run_loses_content_and_remains_baseline(gate, sidelong, sidecar, db):
    expected = {"expected_tools": [{"name": "book_slot", "arguments": {"patient": "x"}}], "expected_output": "PRIVATE!"}
    case = {"id": "a", "session": "s", "input": "Book PRIVATE for Tuesday."} | expected
    with ScriptedJudge() as judge:
        judge.default_response = build_verdict(0.2, "PRIVATE")
        gate([case], traces=[build_private_trace("s")], db=db, **judge.build_config({"metric": "tools_error"}))
    assert "PRIVATE" in gate([case], "--run", ECHO, db=db).failure_text
    before = gate([case], "--baseline=1", traces=[fixed := build_booking_trace("s")], db=db)
    assert "PRIVATE" in sidecar(lambda site: site.get_page("/runs/1"), days=13).text
    assert "PRIVATE" not in sidecar(dump_gate_tables, days=15)
    assert "Expired" in sidecar(lambda site: site.get_page("/runs/1")).text
    assert "lost its inputs to retention" in sidelong("gate", "--replay=1").stderr
    after = gate([case], "--baseline=1", traces=[fixed], db=db)
    assert "no more ignored_error" in after["cases"][0]["differences"]
    assert (after["cases"], after["dimensions"]) == (before["cases"], before["dimensions"])


def test_retention_keeps_last_passed_run_and_never_reuses_ids(gate, sidecar, db):
    for trace in (build_booking_trace, build_booking_trace, build_private_trace):
        gate([CASE], traces=[trace("c-1")], db=db)
    assert (sidecar(list_run_ids, days=89), sidecar(list_run_ids, days=91)) == ([3, 2, 1], [2])
    report = gate([CASE], "--baseline=last", traces=[build_booking_trace()], db=db)
    assert (report["id"], report["baseline"], report.list_statuses("cost")) == (4, "run 2", ["passed"])


def test_size_limit_expires_run_content(gate, sidecar, db):
    gate([{"id": "s"}], traces=[build_private_trace("s")], db=db)
    sidecar(lambda site: site.ingest_traces(build_booking_trace()), days=1)
    assert "PRIVATE" not in sidecar(dump_gate_tables, days=1, retention={"max_size": "1B"})


@pytest.mark.parametrize(("has_sessions", "remaining"), [(False, [2]), (True, [2, 1])])
def test_gate_expires_runs_only_without_sidecar(gate, sidecar, db, has_sessions, remaining):
    async def backdate_runs(site):
        await site.ingest_traces(*[build_booking_trace()] * has_sessions)
        async with site.rig.database.begin_transaction() as transaction:
            await transaction.execute(f"UPDATE gate_runs SET finished_at = finished_at - {100 * DAY_SECONDS}")

    gate([{"id": "s"}], traces=[build_private_trace("s")], db=db)
    sidecar(backdate_runs)
    gate([{"id": "s"}], traces=[build_private_trace("s")], db=db)
    assert sidecar(list_run_ids, retention={"metadata": "365d"}) == remaining


@pytest.mark.parametrize(
    ("session", "flags", "days"),
    [("the/session", [], 0), ("the/session", ["--id=refusal"], 91), ("ann@example.com", [], 0), ("../the", [], 0)],
)
@pytest.mark.slow
def test_forget_erases_promoted_cases(gate, sidelong, sidecar, db, session, flags, days):
    long_retention = {"retention": {"metadata": "365d"}}

    async def backdate_sessions(site):
        async with site.rig.database.begin_transaction() as transaction:
            for table, column in (("sessions", "evaluated_at"), ("traces", "arrived_at")):
                await transaction.execute(f"UPDATE {table} SET {column} = {column} - {days * DAY_SECONDS}")
        await site.rig.advance_clock(0)

    sidecar(lambda site: site.ingest_traces(build_private_trace(session), build_booking_trace("another")))
    assert sidelong("promote", session, "--db", db, *flags).exit_code == 0
    unrelated_case = {"id": "other", "input": "KEPT"}
    gate([unrelated_case], "cases.yaml", "--run", ECHO, db=db, **long_retention)
    assert gate([unrelated_case], "--run", ECHO, "--baseline=1", db=db, **long_retention)["dropped_cases"]
    sidecar(backdate_sessions)
    assert "PRIVATE" in sidecar(dump_gate_tables)

    assert sidelong("forget", session).exit_code == 0
    remaining = sidecar(dump_gate_tables) + str([file.read_bytes() for file in Path().glob("sidelong.db*")])
    assert [text for text in ("PRIVATE", session, "the%2F", "refusal", "KEPT") if text in remaining] == ["KEPT"]
    assert "(erased case 2)" in sidecar(lambda site: site.get_page("/runs/1")).text
    replayed = json.loads(sidelong("gate", "--replay=1", "--format=json").stdout)
    assert replayed["cases"][1]["attempts"][0]["errors"] == ["its session has been erased"]


def test_forget_matches_attribute_in_stored_recordings(gate, sidelong, sidecar, db):
    traces = [build_private_trace("s", attributes={"user.id": 8841}), build_booking_trace("t", reply="KEPT")]
    gate([{"id": "a", "session": "s"}, {"id": "t"}], traces=traces, db=db)
    assert sidelong("forget", "--attribute", "user.id=8841").stdout == "s\nErased 1 session.\n"
    assert [text for text in ("PRIVATE", "KEPT") if text in sidecar(dump_gate_tables)] == ["KEPT"]
