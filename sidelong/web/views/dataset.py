"""Promotes a session to a golden case, as the `promote` command does."""

import tempfile
from pathlib import Path

import anyio

from sidelong.query_context import QueryContext
from sidelong.web.links import build_session_url
from sidelong.web.parameters import Json, RequestError
from sidelong.web.views.stored import load_session
from sidelong_common.errors import DuplicateIdError, UsageError
from sidelong_common.settings import Settings
from storage import erasure
from storage.chunks import Unpacker


class PromotionRequest(Settings, frozen=True):
    session_id: str
    case_id: str | None = None
    findings: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


class _DuplicateCaseError(RequestError):
    def __init__(self, case_id: str) -> None:
        super().__init__(409, f"case_id: the dataset already has a case {case_id}; pass another `case_id`")
        self.case_id = case_id


async def submit_dataset_form(context: QueryContext, request: PromotionRequest) -> Json:
    """A second submission is not an error."""
    try:
        return await add_to_dataset(context, request) | {"is_duplicate": False}
    except _DuplicateCaseError as error:
        file = str(context.config.dataset.absolute())
        return {"session_id": request.session_id, "case_id": error.case_id, "file": file, "is_duplicate": True}


async def add_to_dataset(context: QueryContext, request: PromotionRequest) -> Json:
    """The file always comes from the configuration, never from `request`."""
    file = context.config.dataset
    return await _promote_to_file(context, request, file) | {"file": str(file.absolute())}


async def build_case_file(context: QueryContext, request: PromotionRequest) -> bytes:
    """For download, where the dataset is on another machine."""
    with tempfile.TemporaryDirectory() as directory:
        await _promote_to_file(context, request, file := Path(directory, "cases.yaml"))
        return file.read_bytes()


async def _promote_to_file(context: QueryContext, request: PromotionRequest, file: Path) -> Json:
    stored, config = await load_session(context, request.session_id), context.config
    stored.check_has_spans()
    session_id = stored.evaluation.session.id
    async with context.database.begin_read() as connection:
        has_expired_turns = bool(await erasure.find_partly_expired_sessions(connection, [session_id]))

    def write_case() -> Json:
        from sidelong.gate.cases.promotion import list_case_notes, promote_session

        evaluation = context.engine.evaluate(session_id, Unpacker()(stored.traces), has_expired_turns=has_expired_turns)
        link = build_session_url(config.base_url, session_id)
        case = promote_session(
            *(evaluation, link, file, config),
            case_id=request.case_id,
            findings=request.findings,
            tags=request.tags,
            scores=stored.scores,
        )
        return {
            "session_id": session_id,
            "case_id": case.id,
            "forbidden_findings": list(case.forbidden_findings),
            "required_metrics": list(case.required_metrics),
            "notes": list_case_notes(case),
        }

    try:
        return await anyio.to_thread.run_sync(write_case)
    except DuplicateIdError as error:
        raise _DuplicateCaseError(error.id) from error
    except UsageError as error:
        raise RequestError(409, "; ".join(error.args)) from error
