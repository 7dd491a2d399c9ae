"""The `labels` table. A label states the ground truth, so it stays valid when a detector or judge changes."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from storage import results
from storage.database import Connection, Row
from storage.reviews import IS_LABEL_OUTDATED
from storage.score import Score
from trajectory.findings import Finding

LabelKind = Literal["finding", "score"]


class Label(NamedTuple):
    session_id: str
    kind: LabelKind
    name: str
    """The detector or the binding."""
    subject: str
    """The finding's subject or the score's target."""
    faulty: bool
    """The finding is real, or the score should fail."""
    note: str = ""
    service: str = ""
    """The finding's service. Empty for a score."""

    @staticmethod
    def from_finding(session_id: str, finding: Finding, is_correct: bool, note: str = "") -> "Label":
        return Label(session_id, "finding", finding.detector, finding.subject, is_correct, note, finding.service or "")

    @staticmethod
    def from_score(session_id: str, score: Score, is_correct: bool, note: str = "") -> "Label":
        """Raises ValueError if the score neither passed nor failed."""
        if score.passed is None:
            raise ValueError("only a score that passed or failed can be right or wrong")
        return Label(session_id, "score", score.binding, score.target, score.passed != is_correct, note)


class Precision(NamedTuple):
    right: int
    labelled: int


_COLUMNS = ", ".join(Label._fields)


async def save_labels(transaction: Connection, labels: Iterable[Label]) -> None:
    """Upsert `labels`. NUL characters are removed from notes, since PostgreSQL cannot store them."""
    rows = {
        (*label[:4], label.service): (*label[:4], int(label.faulty), label.note.replace("\0", ""), label.service)
        for label in labels
    }
    await transaction.execute_values(
        f"INSERT INTO labels ({_COLUMNS}, written_at) VALUES {{rows}} "
        "ON CONFLICT (session_id, kind, name, subject, service) "
        "DO UPDATE SET faulty = excluded.faulty, note = excluded.note, written_at = excluded.written_at",
        [(*row, transaction.now) for row in rows.values()],
    )
    for key in (key for key in rows if key[1] == "finding"):
        await transaction.execute(
            "UPDATE labels SET (reviewed_count, reviewed_until) = (SELECT coalesce(max(count), 0), "
            "coalesce(max(occurred_at), 0) FROM findings WHERE findings.session_id = labels.session_id "
            "AND detector = name AND findings.subject = labels.subject "
            "AND coalesce(findings.service, '') = labels.service) "
            "WHERE session_id = ? AND kind = ? AND name = ? AND subject = ? AND service = ?",
            *key,
        )
    await results.apply_labels(transaction, {key[0] for key in rows})


async def delete_label(
    transaction: Connection, session_id: str, kind: LabelKind, name: str, subject: str, service: str | None = None
) -> None:
    """A `service` of None deletes the label of every service."""
    await transaction.execute(
        "DELETE FROM labels WHERE session_id = ? AND kind = ? AND name = ? AND subject = ? "
        "AND service = coalesce(?, service)",
        *(session_id, kind, name, subject, service),
    )
    await results.apply_labels(transaction, [session_id])


async def load_session_labels(connection: Connection, session_ids: Collection[str]) -> list[Label]:
    """Omits the label of a finding that has had a new fault since, which is unreviewed."""
    sql = f"SELECT {_COLUMNS} FROM labels WHERE NOT ({IS_LABEL_OUTDATED}) AND session_id IN ({{values}})"
    return list(map(_parse_label_row, await connection.execute_in(sql, values=session_ids)))


async def load_binding_labels(connection: Connection, binding: str) -> list[Label]:
    sql = f"SELECT {_COLUMNS} FROM labels WHERE kind = 'score' AND name = ? ORDER BY session_id, subject"
    return list(map(_parse_label_row, await connection.execute(sql, binding)))


async def load_unlabelled_scores(connection: Connection, binding: str) -> list[tuple[str, str, float]]:
    """Return the session id, target and value of each score of `binding` that has no label."""
    rows = await connection.execute(
        "SELECT session_id, target, score FROM scores WHERE binding = ? AND score IS NOT NULL AND NOT EXISTS ("
        "SELECT 1 FROM labels WHERE labels.session_id = scores.session_id AND kind = 'score' AND name = binding "
        "AND subject = target)",
        binding,
    )
    return [(session_id, target, score) for session_id, target, score in rows]


async def compute_precision(connection: Connection) -> dict[str, Precision]:
    """By detector."""
    rows = await connection.execute(
        "SELECT name, sum(faulty), count(*) FROM labels WHERE kind = 'finding' GROUP BY name"
    )
    return {detector: Precision(correct_count, labelled_count) for detector, correct_count, labelled_count in rows}


def _parse_label_row(row: Row) -> Label:
    session_id, kind, name, subject, faulty, note, service = row
    return Label(session_id, kind, name, subject, bool(faulty), note, service)
