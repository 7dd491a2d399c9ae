import json
from functools import partial

import anyio
import pytest

from sidelong.web.views import runs
from testkit.judges import ScriptedJudge, build_verdict
from testkit.process import run_sidelong
from testkit.spans import serialize_request
from tests.support.site import build_booking_trace, build_failed_booking_trace, open_site

pytestmark = pytest.mark.anyio


@pytest.mark.slow
async def test_promoted_case_runs_are_listed(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runs, "_PAGE_SIZE", 1)
    await site.ingest_traces(trace := build_failed_booking_trace())
    downloaded = await (await site.request("/api/case.yaml?session_id=c-1&tags=booking")).text()
    assert not (tmp_path / "cases.yaml").exists()
    added = await site.post_json("/api/dataset", session_id="c-1", tags=["booking"])
    assert (added["case_id"], added["forbidden_findings"]) == ("c-1", ["ignored_error"])
    assert (tmp_path / "cases.yaml").read_text() == downloaded
    assert "already" in (await site.post_json("/api/dataset", 409, session_id="c-1"))["error"]
    await site.post_json("/api/dataset", 400, session_id="c-1", file="elsewhere.yaml")

    truthful_trace = build_booking_trace("c-1", {"error": "slot taken"}, "Sorry, that slot is taken.")
    for version, recorded, status in (("1", trace, 1), ("2", truthful_trace, 0)):
        (tmp_path / "run.pb").write_bytes(serialize_request(recorded.spans, resource={"service.version": version}))
        gate = partial(run_sidelong, "gate", "cases.yaml", "--traces", "run.pb", "--db", "sidelong.db")
        assert (await anyio.to_thread.run_sync(gate)).returncode == status

    latest = await site.get_json("/api/runs")
    earlier = await site.get_json("/api/runs", cursor=latest["next"])
    assert [(gate_run["id"], gate_run["passed"]) for gate_run in latest["runs"] + earlier["runs"]] == [
        (2, True),
        (1, False),
    ]
    assert "./runs/2" in (await site.get_page("/runs")).links
    assert "the reply claims success" in (await site.get_page("/runs/1")).text
    response = await site.get_json("/api/cases", agent_version="1")
    assert [(case["run"], case["status"]) for case in response["cases"]] == [(1, "failed")]
    assert "./cases?case_id=c-1&page=2" in (await site.get_page("/cases", case_id="c-1")).links
    await site.get_page("/runs/3", 404)
    await site.get_page(f"/runs/{10**30}", 400)


async def test_run_page_shows_failed_checks_and_only_http_links(site, tmp_path):
    sources = {"c-1": "https://sidelong.example.com/sessions/c-1", "c-2": "javascript:alert(1)"}
    (tmp_path / "cases.json").write_text(
        json.dumps([{"id": case_id, "source": {"url": url}} for case_id, url in sources.items()])
    )
    (tmp_path / "run.pb").write_bytes(serialize_request(build_failed_booking_trace().spans))
    with ScriptedJudge() as judge:
        judge.default_response = build_verdict(0.1)
        (tmp_path / "sidelong.yaml").write_text(json.dumps(judge.build_config({"metric": "tools_error"})))
        await anyio.to_thread.run_sync(partial(run_sidelong, "gate", "cases.json", "--traces", "run.pb", cwd=tmp_path))
    page = await site.get_page("/runs/1")
    assert [link for link in page.links if not link.startswith(".")] == [sources["c-1"]]
    for text in ("failed ignored_error", "advisory tools_error", '{"start":"2026-10-20T10:00"}'):
        assert text in page.text
    assert "passed critical" not in page.text


async def test_promotion_requires_metric_of_failed_score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ScriptedJudge() as judge:
        judge.default_response = build_verdict(0.1, "It was rude.")
        async with open_site(
            tmp_path, **judge.build_config({"metric": "custom", "name": "tone", "criteria": "Polite."})
        ) as site:
            await site.ingest_traces(build_booking_trace("c-1"))
            added = await site.post_json("/api/dataset", session_id="c-1")
            promote = partial(run_sidelong, "promote", "c-1", "--id", "from-cli", "--db", "sidelong.db")
            assert "It must pass tone." in (await anyio.to_thread.run_sync(promote)).stdout
    assert (added["forbidden_findings"], added["required_metrics"]) == ([], ["tone"])
    assert (tmp_path / "cases.yaml").read_text().count("tone scored 0.10, under 0.7: It was rude.") == 2
