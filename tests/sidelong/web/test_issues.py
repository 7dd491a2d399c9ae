import pytest

from testkit.judges import ScriptedJudge, build_verdict
from tests.support.releases import build_refund_trace, get_false_refund_issue, ingest_release
from tests.support.site import build_booking_trace, build_failed_booking_trace, open_site

pytestmark = pytest.mark.anyio


async def list_detectors(site, **query):
    return [issue["detector"] for issue in (await site.get_json("/api/issues", **query))["issues"]]


async def test_issue_over_many_days_is_listed_with_its_sessions(tmp_path, each_database):
    async with open_site(tmp_path) as site:
        for day in range(4):
            traces = [
                build_refund_trace(f"{day}-{index}", site.rig.clock.now, index <= day, attributes={"user.id": index})
                for index in range(4)
            ]
            await site.ingest_traces(*traces, resource={"service.version": f"1.{day}"})
            await site.rig.advance_clock(2 * 86400 - 61)
        issue = await get_false_refund_issue(site)
        expected = {"status": "open", "severity": "critical", "subject": "issue_refund", "agent": "refunds"}
        expected |= {"first_seen": "2027-01-15T08:00:00Z", "last_seen": "2027-01-21T08:00:00Z", "session_count": 10}
        expected |= {
            "first_version": "1.0",
            "last_version": "1.3",
            "url": f"http://127.0.0.1:4380/issues/{issue['id']}",
        }
        assert {key: issue[key] for key in expected} == expected
        assert [bucket["session_count"] for bucket in issue["trend"] if bucket["session_count"]] == [1, 2, 3, 4]
        assert issue["examples"][0]["evidence"][0]["claim"] == "I have refunded your order."

        assert await list_detectors(site, status="open") == ["ignored_error", "error"]
        assert await list_detectors(site, agent="REFUNDS ", limit=1, page=2) == ["error"]
        assert await list_detectors(site, agent="(none)") == await list_detectors(site, version="(none)") == []
        assert (await site.get_json("/api/sessions", issue=f"{issue['id'].upper()} ", limit=1))["total"] == 10
        assert await site.list_session_ids(issue="absent") == []

        links = [link[2:] for link in (await site.get_page(f"/issues/{issue['id']}")).links if "until=" in link]
        assert [(await site.get_json(f"/api{link}"))["total"] for link in links] == [1, 2, 3, 4]
        home = await site.get_page("/")  # Its last session is older than the overview's range.
        assert home.text.index(issue["title"]) < home.text.index("Findings over time")
        assert f"../issues/{issue['id']}" in (await site.get_page("/sessions/0-0")).links


async def test_issue_is_muted_resolved_and_reopened(tmp_path, each_database):
    async with open_site(tmp_path) as site:
        await ingest_release(site, "1.5.0", 1, 1)
        path = f"/api/issues/{(await get_false_refund_issue(site))['id']}"
        muted = await site.post_json(path, status="muted", mute_for="2h")
        assert (muted["status"], muted["muted_until"]) == ("muted", "2027-01-15T10:02:01Z")
        assert [await list_detectors(site, status=status) for status in ("open", "muted")] == [
            ["error"],
            ["ignored_error"],
        ]
        await site.rig.advance_clock(7201)
        assert (await site.get_json(path))["status"] == "open"
        resolved = await site.post_json(path, status="resolved", fixed_version="1.6.0")
        assert (resolved["status"], resolved["fixed_version"]) == ("resolved", "1.6.0")
        assert "1 open issue," in (await site.get_page("/issues")).text
        assert (await site.post_json(path, status="open"))["status"] == "open"


async def test_invalid_or_unauthorized_update_changes_nothing(tmp_path):
    async with open_site(tmp_path, ui_token="token") as site:
        await site.ingest_traces(build_failed_booking_trace())
        [(issue_id,), _] = await site.rig.query_rows("SELECT id FROM issues")
        path, body = f"/issues/{issue_id}", {"status": "resolved"}
        assert (await site.request(f"/api{path}", "POST", json=body)).status == 401
        await site.request("/sign-in", "POST", data={"token": "token"})
        for prefix, options in (("/api", {"json": body}), ("", {"data": body})):
            response = await site.request(prefix + path, "POST", headers={"Sec-Fetch-Site": "cross-site"}, **options)
            assert response.status == 403
        for invalid_body in (
            {},
            {"status": "done"},
            body | {"mute_for": "1h"},
            {"status": "muted", "mute_for": "9999w"},
        ):
            assert (await site.request(f"/api{path}", "POST", json=invalid_body)).status == 400
        assert (await site.request("/api/issues/absent", "POST", json=body)).status == 404
        await site.get_page("/issues/absent", 404)
        assert (await site.get_json("/api/issues", status="open"))["total"] == 2


async def test_issue_page_of_a_failed_score_and_of_no_sessions(tmp_path):
    with ScriptedJudge() as judge:
        judge.default_response = build_verdict(0.1, "It was rude.")
        binding = {"metric": "custom", "name": "tone", "criteria": "Polite."}
        async with open_site(tmp_path, **judge.build_config(binding)) as site:
            await site.ingest_traces(build_booking_trace())
            await site.rig.advance_clock(1)
            [issue] = (await site.get_json("/api/issues"))["issues"]
            assert "It was rude." in (await site.get_page(f"/issues/{issue['id']}")).text
            assert await site.list_session_ids(issue=issue["id"]) == ["c-1"]
            await site.post_json("/api/labels", session_id="c-1", kind="score", name="tone", verdict="wrong")
            assert "no sessions left" in (await site.get_page(f"/issues/{issue['id']}")).text


async def test_issue_id_ignores_letter_case_and_surrounding_spaces(tmp_path):
    async with open_site(tmp_path) as site:
        await ingest_release(site, "1.5.0", 1, faulty_every=1)
        issue_id = (await get_false_refund_issue(site))["id"]
        assert (await site.get_json(f"/api/issues/{issue_id.upper()}%20"))["id"] == issue_id


async def test_overview_orders_concurrent_versions_by_number(tmp_path):
    async with open_site(tmp_path) as site:
        for version in ("1.10.0", "1.9.0"):
            await ingest_release(site, version, 1)
        versions = (await site.get_json("/api/overview"))["versions"]
        assert [row["agent_version"] for row in versions] == ["1.9.0", "1.10.0"]
