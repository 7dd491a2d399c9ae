"""What changed, from the spans to the API."""

import random
from datetime import UTC, datetime

import pytest

from storage import erasure, profiles
from testkit import databases
from testkit.spans import Trace
from tests.support.releases import build_refund_trace, get_false_refund_issue, ingest_release
from tests.support.site import open_site
from tests.support.stored_text import find_tables_with

pytestmark = pytest.mark.anyio


def list_suspects(issue):
    return [(suspect["dimension"], suspect["value"]) for suspect in issue["suspects"]]


async def test_release_is_suspected_with_its_rates_and_diffs(tmp_path, each_database):
    def build_tools(*required):
        return [{"name": "find_order"}, {"name": "issue_refund", "parameters": {"required": required}}]

    async with open_site(tmp_path) as site:
        await ingest_release(site, "1.4.0", 24, tools=build_tools("order", "amount"))
        await ingest_release(site, "1.5.0", 24, 2, prompt="You handle refunds. Be brief.", tools=build_tools("order"))
        version, prompt, tools = (await get_false_refund_issue(site))["suspects"]
        assert version == {
            "dimension": "version",
            "value": "1.5.0",
            "rate": 0.5,
            "baseline_rate": 0,
            "baseline_value": "1.4.0",
            "session_count": 24,
            "baseline_session_count": 24,
            "is_estimate": False,
            "diff": None,
        }
        assert prompt["diff"].splitlines()[1:] == [
            *(" You handle refunds.", "-Confirm only what the tool confirms.", " Be brief.")
        ]
        assert (tools["dimension"], tools["value"]) == ("tool_definitions", "issue_refund")
        assert '-      "amount"' in tools["diff"] and "find_order" not in tools["diff"]


async def test_prompt_with_a_date_and_a_name_is_suspected_and_its_text_obeys_retention(tmp_path):
    rng = random.Random(0)
    async with open_site(tmp_path) as site:
        for day in range(6):
            traces = []
            for index in range(10):
                time, name = site.rig.clock.now + index, rng.choice(["Ann", "Bo", "Cy", "Di", "Ed"])
                rule = "Always reassure them." if day >= 3 else "Never guess."
                prompt = f"Your customer is {name}. It is {datetime.fromtimestamp(time, UTC):%c}. {rule} Be brief."
                traces.append(build_refund_trace(f"{day}-{index}", time, day >= 3 and index % 2, prompt))
            await site.ingest_traces(*traces)
            await site.rig.advance_clock(86400)
        [suspect] = (await get_false_refund_issue(site))["suspects"]
        changed_lines = [line for line in suspect["diff"].splitlines() if line[0] in "+-"]
        assert (suspect["rate"], changed_lines) == (0.5, ["-Never guess.", "+Always reassure them."])

        await site.rig.advance_clock(15 * 86400)
        issue = await get_false_refund_issue(site)
        assert [(suspect["dimension"], suspect["diff"]) for suspect in issue["suspects"]] == [("system_prompt", None)]
        assert "There is no diff" in (await site.get_page(f"/issues/{issue['id']}")).text
        assert await find_tables_with(site.rig, "reassure") == set()


async def test_attribute_is_suspected_and_ids_and_symptoms_are_not(tmp_path):
    async with open_site(tmp_path) as site:
        traces = []
        for index in range(60):
            provider, is_faulty = "acme" if index % 2 else "other", index % 4 == 1
            attributes = {"user.id": provider, "tenant.id": provider, "app.channel": "abc"[index % 3]}
            tool_attributes = {"payment.provider": provider, "http.response.status_code": 402 if is_faulty else 200}
            tool_attributes |= {"refund.fallback": "manual"} if is_faulty else {}
            options = {"attributes": attributes, "tool_attributes": tool_attributes}
            traces.append(build_refund_trace(str(index), site.rig.clock.now + index, is_faulty, **options))
        await site.ingest_traces(*traces)
        issue = await get_false_refund_issue(site)
        assert list_suspects(issue) == [("payment.provider", "acme")]
        assert "50% of acme" in (await site.get_page(f"/issues/{issue['id']}")).text
        assert await find_tables_with(site.rig, "acme") == {"chunks"}

        async with site.rig.database.begin_transaction() as transaction:
            await erasure.erase_sessions(transaction, [str(index) for index in range(60)])
        assert await site.rig.query_rows("SELECT * FROM profiles") == []


async def test_sample_of_a_large_agent_estimates_rates_and_counts_a_new_release_exactly(tmp_path, monkeypatch):
    for name, limit in (("_MAX_CONTROLS", 40), ("_RECENT_SESSION_COUNT", 30)):
        monkeypatch.setattr(profiles, name, limit)
    async with open_site(tmp_path) as site:
        await ingest_release(site, "1.4.0", 120)
        await ingest_release(site, "1.5.0", 21, 2)
        [suspect] = (await get_false_refund_issue(site))["suspects"]
    assert (suspect["is_estimate"], suspect["session_count"], suspect["rate"]) == (True, 21, 11 / 21)
    assert suspect["baseline_session_count"] == pytest.approx(120, rel=0.3)


async def test_session_has_one_profile_for_each_agent_after_a_merge_and_a_later_turn(tmp_path):
    trace = build_refund_trace("c-1", 1_800_000_000, False)
    later_turn = Trace("c-1", "billing")
    later_turn.add_reply("Hello.")
    async with open_site(tmp_path) as site:
        for spans in (trace.children, [trace.root], later_turn):
            await site.ingest_traces(spans)
        rows = await site.rig.query_rows("SELECT session_id, agent_key FROM profiles ORDER BY 2")
    assert rows == [("c-1", "clinic / billing"), ("c-1", "clinic / refunds")]


async def test_sessions_of_an_earlier_release_are_compared_by_version_only(tmp_path, each_database):
    databases.restore_released_database(tmp_path)
    async with open_site(tmp_path) as site:
        stored_rows = await site.rig.query_rows("SELECT id, service, agent, agent_version FROM sessions ORDER BY id")
        rows = await site.rig.query_rows("SELECT session_id, agent_key, agent_version FROM profiles ORDER BY 1")
        assert rows == [(key, profiles.build_agent_key(*names), version) for key, *names, version in stored_rows] != []

        await ingest_release(site, "1.4.0", 20)
        async with site.rig.database.begin_transaction() as transaction:
            await transaction.execute("UPDATE profiles SET features = NULL")
        await ingest_release(site, "1.5.0", 20, 2, attributes={"app.flow": "refund"})
        [issue] = (await site.get_json("/api/issues", service="shop", limit=1))["issues"]
        assert list_suspects(await site.get_json(f"/api/issues/{issue['id']}")) == [("version", "1.5.0")]
