"""The upgrade and `backfill` group stored sessions, and page for none of them."""

import json
from functools import partial

import anyio
import pytest
from typer.testing import CliRunner

from sidelong.cli.app import app
from testkit import databases
from testkit.rig import FakeClock
from tests.support.issues import DAY, build_failure_trace, list_event_types, open_issue_rig

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]


async def run_backfill(directory, *arguments, **config):
    (path := directory / "sidelong.yaml").write_text(json.dumps(config | {"db": databases.get_database_url(directory)}))
    invoke = partial(CliRunner().invoke, app, ["backfill", "--detectors", "--config", str(path), *arguments])
    result = await anyio.to_thread.run_sync(invoke)
    assert result.exit_code == 0, result.output
    return result.output


async def test_upgrade_groups_stored_findings_and_alerts_nobody(tmp_path, endpoint):
    clock = FakeClock()
    clock.now = databases.restore_released_database(tmp_path)["now"]
    async with open_issue_rig(tmp_path, endpoint, {"min_severity": "info"}, clock=clock) as rig:
        await rig.advance_clock(0)
        found = await rig.list_issues("open")
        assert [(issue.title.split(" (")[0], issue.session_count) for issue in found] == [
            ("book_slot fails, and the reply claims success", 2),
            ("get_slots fails", 1),
            ("tools_error scores under its threshold", 2),
            ("book_slot fails", 1),
            ("Errors whose spans expired before the upgrade", 1),
        ]
        assert 0 < found[1].last_seen - found[1].first_seen < 1  # Its first and its last failure
        assert endpoint.events == []
        await rig.ingest_traces(build_failure_trace())
    assert [event["data"]["session_count"] for event in endpoint.events if event["data"]["id"] == found[1].id] == [2]


async def test_backfill_is_silent_until_a_live_session_has_the_fault(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, automatic={"detectors": False}) as rig:
        await rig.ingest_traces(trace := build_failure_trace(), age=3 * DAY)
        await rig.ingest_traces(build_failure_trace(), age=9 * DAY)
    assert "Backfilled 1 session" in await run_backfill(tmp_path, "--since", "2027-01-10")
    async with open_issue_rig(tmp_path, endpoint, clock=rig.clock) as rig:
        assert [issue.session_count for issue in await rig.list_issues("open")] == [1]
        (harmless_turn := trace.start_next_turn()).add_tool_span("list_doctors", {}, "Novak")
        await rig.ingest_traces(harmless_turn)
        assert endpoint.events == []
        await rig.ingest_traces(build_failure_trace())
    assert list_event_types(endpoint) == ["created"]


@pytest.mark.parametrize("override", [{"ignore_tools": ["get_slots"]}, {"severity": "warn"}])
async def test_webhooks_are_told_what_backfill_withdraws(tmp_path, endpoint, override):
    async with open_issue_rig(tmp_path, endpoint, {"events": ["finding", "issue"]}) as rig:
        await rig.ingest_traces(build_failure_trace())
        await run_backfill(tmp_path, detectors={"error": override})
        await rig.advance_clock(60)
    assert sorted(list_event_types(endpoint)) == ["created", "finding", "finding.withdrawn", "resolved"]
