import pytest

from sidelong_common.validation import SettingsError, convert_settings
from testkit.spans import Trace, evaluate_session
from trajectory.selector import Where


def list_flagged_agents(where):
    """Two agents of one session each break a contract that has `where`."""
    traces = [Trace("s", agent, attributes={"app.stage": "test"}) for agent in ("billing", "scheduler")]
    for trace in traces:
        trace.add_tool_span(f"delete_{trace.agent}", result="ok")
    contract = {"name": "c", "where": where, "forbidden_tools": ["delete_billing", "delete_scheduler"]}
    findings = evaluate_session(*traces, contracts=[contract]).findings
    return sorted(finding.agent for finding in findings if finding.detector == "contract")


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"not": {"agent": "BILL*"}}, ["scheduler"]),
        ({"not": {"agent": "*"}}, []),
        ({"not": {"attributes": {"app.stage": "test"}}}, []),
        ({"not": {"attributes": {"app.stage": "test"}, "service": "shop"}}, ["billing", "scheduler"]),
        ({"not": [{"service": "shop"}, {"tool": "delete_*"}]}, []),
        ({"agent": "billing", "not": {"tool": "delete_scheduler"}}, ["billing"]),
    ],
)
def test_not_excludes_what_it_matches(where, expected):
    assert list_flagged_agents(where) == expected


@pytest.mark.parametrize(
    ("exclusion", "message"), [({}, "exclude everything"), ({"agents": "a"}, "did you mean agent")]
)
def test_invalid_exclusion_is_rejected(exclusion, message):
    with pytest.raises(SettingsError, match=message):
        convert_settings({"not": exclusion}, Where)
