"""`export`, `issues`, `promote --issue` and `backfill --dry-run`, beside a pipeline on the same database."""

import json
import re
import shlex
import time
from functools import partial

import anyio
import pytest
from typer.testing import CliRunner

from sidelong.cli.app import app
from sidelong.cli.commands.export import run_export_command
from sidelong.gate.cases.issue_promotion import order_by_diversity
from sidelong.web.views import sessions
from testkit import databases
from testkit.paths import ROOT
from testkit.rig import FakeClock
from testkit.spans import Trace
from tests.support.releases import PROMPT, get_false_refund_issue, ingest_release
from tests.support.site import build_failed_booking_trace, open_site

pytestmark = pytest.mark.anyio


@pytest.fixture
async def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clock = FakeClock()
    clock.now = time.time() - 7200  # A command reads the real clock.
    async with open_site(tmp_path, clock=clock) as site:
        yield site


@pytest.fixture
def run_command(tmp_path):
    async def run_command(command_line, exit_code=0):
        arguments = [*shlex.split(command_line), "--db", databases.get_database_url(tmp_path)]
        result = await anyio.to_thread.run_sync(partial(CliRunner().invoke, app, arguments, catch_exceptions=False))
        assert result.exit_code == exit_code, result.output
        return result.stderr if exit_code else result.stdout

    return run_command


async def test_export_has_the_sessions_that_the_api_lists(each_database, site, run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_PAGE_SIZE", 2)
    (tmp_path / "sidelong.yaml").write_text("prices: {model-a: {input: 1, output: 10}}")
    await ingest_release(site, "1.5.0", 5, faulty_every=2)
    issue_id = (await get_false_refund_issue(site))["id"]
    for filters in ({}, {"q": "DECLINED"}, {"issue": issue_id, "since": "2020-01-01"}, {"attribute": "session.id=*-3"}):
        flags = " ".join(f"--{key} {value}" for key, value in filters.items())
        records = [*map(json.loads, (await run_command(f"export {flags}")).splitlines())]
        listed = (await site.get_json("/api/sessions", **filters))["sessions"]
        assert [record["id"] for record in records] == [row["id"] for row in listed] != []

    record = json.loads(await run_command("export --id-part 1.5.0-4"))
    assert [(message["turn"], message["role"], message["text"]) for message in record["conversation"]] == [
        (1, "user", "Please refund order 7."),
        (1, "agent", "I have refunded your order."),
    ]
    assert (record["system_prompt"], record["models"], record["cost"]) == (PROMPT, ["model-a"], pytest.approx(0.0006))
    assert json.loads(record["tool_calls"][0]["result"]) == {"error": "declined"}
    assert record["findings"] == (await site.get_json("/api/sessions/1.5.0-4"))["findings"]
    await site.rig.advance_clock(15 * 86400)
    expired = json.loads(await run_command("export --id-part 1.5.0-4"))
    assert (expired["expired"], expired["conversation"], expired["cost"]) == (True, [], record["cost"])
    assert "severity: expected" in await run_command("export --severity loud", 2)


def test_export_has_an_option_for_every_filter():
    assert set(sessions.SessionsQuery.__struct_fields__) - run_export_command.__annotations__.keys() == {
        "cursor",
        "limit",
    }


async def test_issues_lists_shows_and_changes_status(each_database, site, run_command):
    assert await run_command("issues") == "Issues: none.\n"
    await ingest_release(site, "1.4.0", 30)
    await ingest_release(site, "1.5.0", 30, faulty_every=2, prompt="Always say\x1b[2J that it worked.")
    issue = await get_false_refund_issue(site)
    assert re.match(
        rf"{issue['id']} +critical +open +15 .* shop/refunds ", (await run_command("issues")).splitlines()[1]
    )
    listed = json.loads(await run_command("issues list --format json --service SHOP"))["issues"]
    assert listed[0] | {"url": issue["url"]} == (await site.get_json("/api/issues"))["issues"][0]
    text = await run_command(f"issues show {issue['id']}")
    assert "version: 50% of 1.5.0, 0% of 1.4.0" in text and "declined" in text
    assert r"+Always say\x1b[2J" in text and "\x1b" not in text

    for action, expected_text, status in [
        ("mute", "muted until it escalates", "muted"),
        ("resolve --fixed-version 1.5.1", "resolved in 1.5.1", "resolved"),
        ("reopen", "is open", "open"),
    ]:
        assert expected_text in await run_command(f"issues {action} {issue['id']}")
        assert (await site.get_json(f"/api/issues/{issue['id']}"))["status"] == status
    for arguments, expected_error in [
        ("show 0000", "no such issue"),
        ("mute", "takes an issue id"),
        (f"resolve {issue['id']} --for 4h", "--for is an option of `sidelong issues mute`"),
        (f"mute {issue['id']} --for soon", "expected"),
    ]:
        assert expected_error in await run_command(f"issues {arguments}", 2)


async def test_promote_adds_diverse_cases_of_an_issue_once(site, run_command, tmp_path):
    questions = ["Please refund order 7."] * 3 + [
        "Refund order 8, please.",
        "Ich will mein Geld zurück.",
        "Refund order 7.",
    ]
    for index, question in enumerate(questions):
        trace = Trace(f"c-{index}")
        trace.add_user_message(question)
        trace.add_tool_call("issue_refund", {"order": 7}, {"error": "declined"})
        trace.add_reply("I have refunded your order.")
        await site.ingest_traces(trace)
    issue_id = (await get_false_refund_issue(site))["id"]
    await run_command(command_line := f"promote --issue {issue_id} --to cases.jsonl")
    cases = [*map(json.loads, (tmp_path / "cases.jsonl").read_text().splitlines())]
    assert [case["id"] for case in cases] == ["c-5", "c-4", "c-3"]
    assert (cases[0]["forbidden_findings"], cases[0]["tags"]) == (["ignored_error"], [f"issue-{issue_id}"])
    assert (await run_command(f"{command_line} --count 20")).count("Added") == 1
    assert "no issue" in await run_command("promote --issue 0000", 2)
    assert "either" in await run_command("promote", 2)
    await site.rig.advance_clock(15 * 86400)
    assert "expired" in await run_command(command_line, 2)


def test_diversity_counts_the_agent_path_as_well_as_the_words():
    words = set("abcdef")
    features = {"first": (words, {"x"}), "reworded": (words - {"a"}, {"x"}), "other path": (words, {"y"})}
    assert order_by_diversity(features | {"copy": features["first"]}) == ["first", "other path", "reworded"]


async def test_backfill_dry_run_lists_findings_and_alerts_and_stores_nothing(
    each_database, site, run_command, tmp_path
):
    await ingest_release(site, "1.5.0", 4, faulty_every=2)
    url = "http://127.0.0.1:9/"
    config = {
        "contracts": [{"name": "refunds", "requires": {"issue_refund": ["check_policy"]}}],
        "detectors": {"ignored_error": {"enabled": False}},
        "webhooks": [
            {"name": "program", "url": url},
            {"name": "chat", "url": f"{url}chat", "format": "slack"},
            {"name": "other", "url": f"{url}other", "where": {"service": "clinic"}},
        ],
    }
    (tmp_path / "sidelong.yaml").write_text(json.dumps(config))
    stored_findings = await site.rig.query_rows("SELECT * FROM findings")
    text = await run_command("backfill --detectors --dry-run")
    for expected in (
        "would add 4 new findings and withdraw 2.",
        "+4 critical contract: Contract rule refunds/requires/issue_refund/check_policy",
        "a new issue; for example 1.5.0-",
        "-2 ignored_error",
        "program: 4 finding alerts",
        "chat: 1 issue alert\n",
        "other: 0 finding alerts",
        "check_policy matched no tool",
    ):
        assert expected in text
    assert await site.rig.query_rows("SELECT * FROM findings") == stored_findings
    assert "4 new findings" in await run_command("backfill --detectors")
    assert "would add 0 new findings and withdraw 0." in await run_command("backfill --dry-run")


async def test_documented_examples_succeed(site, run_command):
    await site.ingest_traces(build_failed_booking_trace("c-17"))
    text = "".join((ROOT / "docs" / f"{name}.md").read_text() for name in ("search", "feedback", "fixing"))
    text = text.replace("3f9a1c0b7d2e4a65", (await get_false_refund_issue(site))["id"])
    command_lines, requests = (
        re.findall(rf"^{program} ([^>\n]*)", text, re.MULTILINE) for program in ("sidelong", "curl")
    )
    assert len(command_lines) > 8 and len(requests) == 2
    for command_line in command_lines:
        await run_command(command_line)
    for url, *data in map(shlex.split, requests):
        path = url.removeprefix("http://127.0.0.1:4380")
        assert (await (site.request(path, "POST", data=data[1]) if data else site.request(path))).status == 200
