"""Updates a session's stored scores, and the findings that they raise, when its evidence changes."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from scoring.registry import JudgeRegistry, is_sampled
from scoring.request import JudgeRequest
from scoring.settings import Assignment, Binding
from scoring.targets import find_judged_traces
from storage import judge_stats, results, scores
from storage.chunks import StoredTrace, Unpacker
from storage.database import Connection
from storage.results import EvaluationDelta
from storage.score import Score
from trajectory.assembly.origins import get_trace_origin
from trajectory.findings import FAILED_SCORE, UNRAISED_SCORE, Evaluation, Evidence, Finding, build_finding_id
from trajectory.model import Origin, Session
from trajectory.values import to_text

_MAX_EVIDENCE_PER_FINDING = 100
MAX_QUEUED_PER_BINDING = 10_000
"""Bounds the database's size, because a queued score stores its whole prompt."""
QUEUE_FULL_REASON = "the judge's queue was full"
_NOT_SAMPLED_REASON = "the session is no longer in the binding's sample"

log = structlog.get_logger()

RequestPlan = dict[str, list[JudgeRequest]]
"""All judge requests for one session, by assignment name."""


class StoredScores(NamedTuple):
    """The stored scores and cached verdicts of one session."""

    scores: dict[tuple[str, str], Score]
    """By binding and target."""
    verdicts: dict[tuple[str | None, ...], Score]

    def get_latest_attempt(self, request: JudgeRequest) -> Score | None:
        score = self.scores.get((request.score.binding, request.score.target))
        return score and score.latest_attempt

    def apply_attempt(self, attempt: Score) -> Score:
        score = self.scores.get((attempt.binding, attempt.target))
        return score.apply_attempt(attempt) if score else attempt

    def get_cached_score(self, request: JudgeRequest) -> Score | None:
        """Return the score for the same judge version and evidence, or None if `request` must be sent."""
        if not request.is_pending:
            return request.score
        verdict = self.verdicts.get(_get_cache_key(request.score))
        return verdict and apply_verdict(verdict, request)


def apply_verdict(verdict: Score, request: JudgeRequest) -> Score:
    """Adapt a cached `verdict` to the span ids and threshold of `request`, which may have changed."""
    steps = {citation.step for citation in verdict.citations}
    citations = [citation for citation in request.citations if citation.step in steps]
    return replace(verdict, citations=citations).apply_threshold(request.score.threshold)


def _get_cache_key(score: Score) -> tuple[str | None, ...]:
    return score.binding, score.target, score.version, score.evidence_key


async def load_stored_scores(connection: Connection, session_ids: Collection[str]) -> dict[str, StoredScores]:
    latest_scores = await scores.load_scores(connection, session_ids)
    verdicts = await scores.load_verdicts(connection, session_ids)
    return {
        session_id: StoredScores(
            {(score.binding, score.target): score for score in latest_scores.get(session_id, ())},
            {_get_cache_key(verdict): verdict for verdict in verdicts.get(session_id, ())},
        )
        for session_id in session_ids
    }


def _build_queued_attempt(
    request: JudgeRequest, previous_attempt: Score | None, queue_depths: Counter[str]
) -> tuple[Score, str | None]:
    if previous_attempt is None or previous_attempt.state != "queued":
        if queue_depths[request.score.binding] >= MAX_QUEUED_PER_BINDING:
            return request.score.mark_unscored("skipped", QUEUE_FULL_REASON), None
        queue_depths[request.score.binding] += 1
    return request.score, to_text(request)


def _get_score_origin(session: Session, score: Score) -> Origin:
    """Return the origin of the judged trace, or else of the last cited step."""
    return get_trace_origin(session, score.trace_id or (score.citations[-1].trace_id if score.citations else None))


def _get_detector(binding: Binding) -> str:
    return FAILED_SCORE if binding.severity else UNRAISED_SCORE


class ScoreScheduler:
    def __init__(self, registry: JudgeRegistry, assignments: Iterable[Assignment]) -> None:
        self.registry = registry
        self.assignments = {assignment.name: assignment for assignment in assignments}

    def may_judge(self, session_id: str) -> bool:
        return any(is_sampled(session_id, assignment.sample) for assignment in self.assignments.values())

    def plan_requests(self, evaluation: Evaluation, stored_traces: list[StoredTrace]) -> RequestPlan:
        """Never raises: a judge must not stop the detectors."""
        plan = {}
        for name, assignment in self.assignments.items() if evaluation.session.spans else ():
            try:
                plan[name] = self.registry.build_requests(assignment, evaluation, Unpacker()(stored_traces))
            except Exception:
                log.exception("building a judge request failed", binding=name, session=evaluation.session.id)
        return plan

    async def schedule_requests(
        self,
        transaction: Connection,
        change: EvaluationDelta,
        plan: RequestPlan,
        stored: StoredScores,
        queue_depths: Counter[str],
    ) -> list[Score]:
        """Queue the changed requests and delete deselected scores. Return the attempts that were written.

        `queue_depths` is updated in place.
        """
        session, unselected = change.evaluation.session, dict(stored.scores)
        attempts: list[tuple[Score, str | None]] = []
        for request in (request for requests in plan.values() for request in requests):
            unselected.pop((request.score.binding, request.score.target), None)
            previous_attempt = stored.get_latest_attempt(request)
            if previous_attempt == request.score:
                continue
            if (cached_score := stored.get_cached_score(request)) is not None:
                if cached_score != previous_attempt:
                    attempts.append((cached_score, None))
            elif (
                previous_attempt is None
                or previous_attempt.state == "skipped"
                or not previous_attempt.has_same_request(request.score)
            ):
                attempts.append(_build_queued_attempt(request, previous_attempt, queue_depths))
        dropped = [score for score in unselected.values() if session.quiet and score.binding in plan]
        if dropped and session.list_earlier_turns():
            judged_ids = {None, *find_judged_traces(session)}
            dropped = [score for score in dropped if score.trace_id in judged_ids]
        attempts += await self._drop_scores(transaction, session.id, dropped)
        rows = [(stored.apply_attempt(attempt), prompt) for attempt, prompt in attempts]
        await scores.save_scores(transaction, session.id, rows)
        await judge_stats.record_failures(transaction, (attempt for attempt, _ in attempts))
        if stored.scores or any(score.passed is False for score, _ in rows):
            await self.revise_findings(transaction, change, plan)
        return [attempt for attempt, _ in attempts]

    async def _drop_scores(
        self, transaction: Connection, session_id: str, unselected: list[Score]
    ) -> list[tuple[Score, None]]:
        """Remove `unselected`, except the verdicts that only sampling excludes. Return skipped attempts for those."""
        removed, attempts = [], []
        for score in unselected:
            if score.is_expired:  # Its target was deleted, not deselected.
                continue
            if score.state != "scored" or is_sampled(session_id, self.assignments[score.binding].sample):
                removed.append(score)
            elif score.latest_attempt.reason != _NOT_SAMPLED_REASON:
                attempt = Score(binding=score.binding, metric=score.metric, target=score.target)
                attempts.append(
                    (attempt.apply_threshold(score.threshold).mark_unscored("skipped", _NOT_SAMPLED_REASON), None)
                )
        await scores.delete_scores(transaction, session_id, removed)
        return attempts

    async def store_attempt(self, transaction: Connection, session_id: str, attempt: Score) -> Score:
        """Returns the stored score, which is an earlier verdict if `attempt` has none."""
        if attempt.state == "scored":
            await scores.save_verdict(transaction, session_id, attempt)
        await judge_stats.record_failures(transaction, [attempt])
        return await scores.save_attempt(transaction, session_id, attempt)

    async def revise_findings(
        self, transaction: Connection, change: EvaluationDelta, binding_names: Collection[str]
    ) -> None:
        """A finding is withdrawn only when every score of its binding passes, not on an error or a skip."""
        if not binding_names:
            return
        session = change.evaluation.session
        latest_scores = (await scores.load_scores(transaction, [session.id])).get(session.id, [])
        findings, names = list[Finding](), set[tuple[str, str]]()
        for name in binding_names:
            if not isinstance(binding := self.assignments[name], Binding):
                continue
            names |= {(FAILED_SCORE, name), (UNRAISED_SCORE, name)}  # It may have gained or lost its severity.
            binding_scores = [score for score in latest_scores if score.binding == name]
            if failed_scores := [score for score in binding_scores if score.passed is False]:
                findings += self._build_findings(binding.where.select_turns(session), failed_scores)
            elif any(score.latest_attempt.is_unanswered or score.state == "error" for score in binding_scores):
                names.remove((_get_detector(binding), name))
        await results.revise_findings(transaction, change, names, findings)

    def _build_findings(self, session: Session, failed_scores: list[Score]) -> list[Finding]:
        """Return one finding for each service in `failed_scores`."""
        by_service: dict[str | None, list[Score]] = {}
        for score in failed_scores:
            by_service.setdefault(_get_score_origin(session, score).service, []).append(score)
        return [self._build_finding(session, service_scores) for service_scores in by_service.values()]

    def _build_finding(self, session: Session, failed_scores: list[Score]) -> Finding:
        lowest_score = min(failed_scores, key=lambda score: score.score or 0)
        binding = self.assignments[lowest_score.binding]
        assert isinstance(binding, Binding)
        evidence = [
            Evidence(citation.trace_id, citation.span_id, score.reason or "")
            for score in failed_scores
            for citation in score.citations
        ]
        origin, detector = _get_score_origin(session, lowest_score), _get_detector(binding)
        trace = None if evidence else session.traces.get(lowest_score.trace_id or "")
        start_time = trace.start / 1e9 if trace else 0  # With 0, the finding is dated by its evidence.
        return Finding(
            **origin._asdict(),
            id=build_finding_id(session.id, detector, binding.name, origin.service or ""),
            detector=detector,
            subject=binding.name,
            severity=binding.severity or "warn",
            count=len(failed_scores),
            summary=f"{binding.name} scored {lowest_score.score:g}, under its threshold of {lowest_score.threshold:g}",
            evidence=evidence[:_MAX_EVIDENCE_PER_FINDING],
            first_occurred_at=start_time,
            occurred_at=start_time,
        )
