from datetime import date

import pytest

from sidelong.gate.checks.decision import GateDecision
from sidelong.gate.recording import Recording
from sidelong.gate.results import Attempt, CaseResult, Check, Run, ToolCallSummary, Versions
from sidelong.gate.settings import GateSettings, Limits, Override
from sidelong.gate.stored_runs import RunInputs, save_run
from tests.support.site import open_site

pytestmark = pytest.mark.anyio


def build_case(case_id, status="passed", tool="book_slot", version="1-RC"):
    attempt = Attempt(
        checks=[Check("task_success", "output", status)],
        tool_calls=[ToolCallSummary(tool, {}, False)],
        versions=Versions([version]),
    )
    return CaseResult(case_id, status, [], [attempt])


async def store_run(site, cases, overrides=()):
    settings = GateSettings(limits=Limits(task_success=1), overrides=overrides)
    decision = GateDecision(settings, cases, None, [], date(2027, 1, 15))
    outcome = {key: getattr(decision, key) for key in ("passed", "dimensions", "overrides")}
    inputs = RunInputs({case.id: {} for case in cases}, {case.id: [Recording()] for case in cases})
    async with site.rig.database.begin_transaction() as transaction:
        await save_run(transaction, Run(source="run", evaluator_version="1", cases=cases, **outcome), inputs)


async def test_failed_case_leads_its_run_and_waived_case_shows_its_override(tmp_path, each_database):
    override = Override("payments", date(2027, 2, 1), ("case-7*",), "PAY-12", "The sandbox is down")
    cases = [build_case(f"case-{number}", "failed" if number in (70, 110) else "passed") for number in range(1, 121)]
    async with open_site(tmp_path) as site:
        await store_run(site, cases, (override,))
        pages = [(await site.get_json("/api/runs/1", page=page))["cases"] for page in (1, 2, 3)]
        assert [case["id"] for case in pages[0][:3]] == ["case-110", "case-70", "case-1"]
        assert len({case["id"] for page in pages for case in page}) == 120
        assert [case["id"] for page in pages for case in page if case["waived_by"]] == ["case-70"]
        text = (await site.get_page("/cases", case_id="CASE-70 ", agent_version=" 1-rc")).text
        assert "Waived by payments until 2027-02-01, for case-7*: The sandbox is down. Follow-up: PAY-12" in text
        assert "120 cases" in (await site.get_page("/cases")).text


async def test_comparison_lists_changed_cases_first(site):
    unchanged_ids = [f"same-{number}" for number in range(60)]
    before = [*map(build_case, [*unchanged_ids, "dropped", "rerouted", "broken"]), build_case("mended", "failed")]
    after = [build_case(case_id, version="2") for case_id in (*unchanged_ids, "new", "mended")]
    await store_run(site, before)
    await store_run(site, [*after, build_case("rerouted", tool="hold_slot"), build_case("broken", "failed")])
    comparison = await site.get_json("/api/runs/comparison", before=1, after=2)
    assert [(case["id"], case["change"]) for case in comparison["cases"][:6]] == [
        *[("broken", "regressed"), ("mended", "fixed"), ("rerouted", "changed")],
        *[("new", "added"), ("dropped", "removed"), ("same-0", "unchanged")],
    ]
    assert (comparison["counts"]["unchanged"], comparison["paging"]["total"]) == (60, 65)
    assert "../runs/comparison?before=1&after=2" in (await site.get_page("/runs/2")).links
    text = (await site.get_page("/runs/comparison", before=1, after=2)).text
    assert "calls [book_slot] before, [hold_slot] now" in text and "1 regressed" in text
    assert "2 runs" in (await site.get_page("/runs")).text
    await site.get_page("/runs/comparison", 404, before=1, after=3)
