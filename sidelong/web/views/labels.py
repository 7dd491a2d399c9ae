"""Stores and removes a reviewer's label on a finding or a score."""

from typing import Annotated, Literal

import msgspec

from sidelong.pipeline import Pipeline
from sidelong.web.parameters import Json, RequestError
from sidelong.web.views.stored import resolve_session_id
from sidelong_common.settings import Settings
from storage import labels, results, scores
from storage.database import Connection
from storage.labels import Label, LabelKind


class LabelRequest(Settings, frozen=True):
    session_id: str
    kind: LabelKind
    name: str
    verdict: Literal["right", "wrong", "none"]
    subject: str = ""
    service: str | None = None
    """Selects one finding where several services have the same `name` and `subject`. None selects all of them."""
    note: Annotated[str, msgspec.Meta(max_length=2000)] = ""


async def set_label(pipeline: Pipeline, request: LabelRequest) -> Json:
    async with pipeline.database.begin_transaction() as transaction:
        session_id = await resolve_session_id(transaction, request.session_id)
        await transaction.lock_sessions([session_id])
        if request.verdict == "none":
            await labels.delete_label(
                transaction, session_id, request.kind, request.name, request.subject, request.service
            )
            return {"label": None}
        await labels.save_labels(transaction, new_labels := await _build_labels(transaction, session_id, request))
    return {"label": new_labels[0]._asdict()}


async def _build_labels(connection: Connection, session_id: str, request: LabelRequest) -> list[Label]:
    is_correct = request.verdict == "right"
    if request.kind == "finding":
        if new_labels := [
            Label.from_finding(session_id, finding, is_correct, request.note)
            for finding in (await results.load_results(connection, session_id))[0]
            if (finding.detector, finding.subject) == (request.name, request.subject)
            and request.service in (None, finding.service or "")
        ]:
            return new_labels
    else:
        for score in (await scores.load_scores(connection, [session_id])).get(session_id, []):
            if (score.binding, score.target) == (request.name, request.subject):
                try:
                    return [Label.from_score(session_id, score, is_correct, request.note)]
                except ValueError as error:
                    raise RequestError(409, str(error)) from error
    raise RequestError(404, f"the session has no {request.kind} of that name and subject")
