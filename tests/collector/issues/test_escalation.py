"""Waves in the real pipeline."""

import pytest

from tests.support.issues import DAY, HOUR, build_failure_trace, list_event_types, open_issue_rig

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]


async def ingest_traffic(rig, faulty_count, healthy_count, failure_count=1, age=0):
    traces = [build_failure_trace(failure_count=failure_count) for _ in range(faulty_count)]
    await rig.ingest_traces(*traces, *(build_failure_trace(failure_count=0) for _ in range(healthy_count)), age=age)


async def ingest_baseline(rig, faulty_count=1, failure_count=1):
    for _ in range(3):
        await ingest_traffic(rig, faulty_count, 30, failure_count)
        await rig.advance_clock(DAY)


async def test_wave_of_warnings_reaches_a_default_webhook_once(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        await ingest_baseline(rig)
        assert endpoint.events == []
        for _ in range(4):
            await ingest_traffic(rig, 15, 0)
            await rig.advance_clock(HOUR)
        [issue] = await rig.list_issues()
        await rig.set_status(issue.id, "resolved")
    assert list_event_types(endpoint) == ["escalated", "resolved"]
    data = endpoint.events[0]["data"]
    assert (data["severity"], data["reason"], data["rate"], data["baseline_rate"]) == ("critical", "rate", 1, 3 / 93)


async def test_new_critical_issue_that_starts_as_a_wave_is_sent_once(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        await ingest_baseline(rig, faulty_count=0)
        for faulty_count in (2, 15, 15):
            await ingest_traffic(rig, faulty_count, 0, failure_count=3)
            await rig.advance_clock(HOUR * 0.7)
        assert (await rig.list_issues())[0].escalated_at
    assert list_event_types(endpoint) == ["created"]


@pytest.mark.parametrize(("mute_seconds", "status"), [(None, "open"), (7 * DAY, "muted")])
async def test_wave_ends_only_a_mute_that_has_no_duration(tmp_path, endpoint, mute_seconds, status):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        await ingest_baseline(rig, failure_count=3)
        [issue] = await rig.list_issues()
        await rig.set_status(issue.id, "muted", mute_seconds=mute_seconds)
        await ingest_traffic(rig, 15, 0, failure_count=3)
        assert (await rig.list_issues())[0].status == status
    assert list_event_types(endpoint) == ["created", "escalated"][: 1 + (status == "open")]


async def test_sessions_before_a_mute_do_not_end_it(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        await ingest_baseline(rig, faulty_count=0)
        await ingest_traffic(rig, 9, 0, failure_count=3)
        await rig.advance_clock(60)
        [issue] = await rig.list_issues()
        await rig.set_status(issue.id, "muted")
        for faulty_count, status in [(6, "muted"), (4, "open")]:
            await ingest_traffic(rig, faulty_count, 0, failure_count=3)
            await rig.advance_clock(60)
            assert (await rig.list_issues())[0].status == status
    assert list_event_types(endpoint) == ["created", "escalated"]


async def test_wave_in_imported_history_does_not_alert(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        await ingest_traffic(rig, 0, 60, age=5 * DAY)
        await ingest_traffic(rig, 15, 0, age=3 * DAY)
    assert endpoint.events == []


@pytest.mark.parametrize(("was_enabled", "expected"), [(True, ["escalated"]), (False, [])])
async def test_sessions_before_a_detector_was_enabled_are_no_baseline(tmp_path, endpoint, was_enabled, expected):
    async with open_issue_rig(tmp_path, detectors={"error": {"enabled": was_enabled}}) as rig:
        await ingest_traffic(rig, 0, 60)
        await rig.advance_clock(DAY)
    async with open_issue_rig(tmp_path, endpoint, clock=rig.clock, detectors={"error": {"enabled": True}}) as rig:
        await ingest_traffic(rig, 15, 0)
    assert list_event_types(endpoint) == expected
