"""Which findings a reviewer has labelled Wrong. A label covers the faults that existed when it was written."""

from collections.abc import Collection, Mapping

from storage.database import Connection
from trajectory.findings import FAILED_SCORE, UNRAISED_SCORE, Finding

IS_LABEL_OUTDATED = (
    "kind = 'finding' AND EXISTS (SELECT 1 FROM findings WHERE findings.session_id = labels.session_id "
    "AND detector = name AND findings.subject = labels.subject AND coalesce(findings.service, '') = labels.service "
    "AND (count > reviewed_count OR occurred_at > reviewed_until))"
)
"""A condition on `labels`: its finding has a fault that was not reviewed."""


async def find_wrong_findings(connection: Connection, findings: Mapping[str, list[Finding]]) -> set[str]:
    """Return the ids of the `findings`, given by session, that are labelled Wrong."""
    rows = await connection.execute_in(
        "SELECT session_id, kind, name, subject, service, reviewed_count, reviewed_until FROM labels "
        "WHERE faulty = 0 AND session_id IN ({values})",
        values=[session_id for session_id, session_findings in findings.items() if session_findings],
    )
    limits = {(row[0], *row[2:5]): row[5:] for row in rows if row[1] == "finding"}
    wrong_bindings = await _find_wrong_bindings(connection, {row[0] for row in rows if row[1] == "score"})
    wrong_ids = set()
    for session_id in {row[0] for row in rows}:
        for finding in findings[session_id]:
            limit = limits.get((session_id, finding.detector, finding.subject, finding.service or ""))
            is_score = finding.detector in (FAILED_SCORE, UNRAISED_SCORE)
            if (limit and finding.count <= limit[0] and finding.occurred_at <= limit[1]) or (
                is_score and (session_id, finding.subject) in wrong_bindings
            ):
                wrong_ids.add(finding.id)
    return wrong_ids


async def _find_wrong_bindings(connection: Connection, session_ids: Collection[str]) -> set[tuple[str, str]]:
    """Each session and binding whose failed scores are all labelled Wrong, and were not judged again since."""
    rows = await connection.execute_in(
        "SELECT scores.session_id, binding FROM scores LEFT JOIN labels ON labels.session_id = scores.session_id "
        "AND kind = 'score' AND name = binding AND subject = target AND faulty = 0 AND NOT EXISTS ("
        "SELECT 1 FROM verdicts WHERE verdicts.session_id = scores.session_id AND verdicts.binding = name "
        "AND verdicts.target = subject AND verdicts.written_at > labels.written_at) "
        "WHERE passed = 0 AND scores.session_id IN ({values}) GROUP BY 1, 2 HAVING count(name) = count(*)",
        values=session_ids,
    )
    return {(session_id, binding) for session_id, binding in rows}
