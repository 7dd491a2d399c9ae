"""Compares a binding's scores with the stored labels."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from scoring.calibration import measures
from scoring.calibration.measures import Agreement, Drift, LabelledScore, Variance
from scoring.history import LoadedSession, SessionHistory
from scoring.registry import select_targets
from scoring.settings import Binding, MetricSettings
from scoring.targets import Target
from storage import labels, scores, traces
from storage.chunks import Unpacker
from storage.database import Connection
from storage.labels import Label
from storage.locks import MAX_LOCKED_SESSIONS
from storage.score import Score


class LabelResult(msgspec.Struct):
    session_id: str
    target: str
    label: str
    note: str
    score: float | None
    reason: str | None


class CalibrationReport(msgspec.Struct):
    binding: str
    version: str
    calibrated: bool
    shortfall: str | None
    current: Agreement
    best: Agreement
    disagreements: list[LabelResult]
    left_out: list[LabelResult]
    variance: Variance | None
    missing_reruns: dict[str, int]
    """By reason."""
    drift: list[Drift]


class _JudgedLabel(NamedTuple):
    label: Label
    score: float
    reason: str | None
    reruns: list[Score]
    versions: list[Score]

    @property
    def labelled_score(self) -> LabelledScore:
        return LabelledScore(self.score, self.label.faulty)

    @property
    def scores(self) -> list[float]:
        return [self.score, *(rerun.score for rerun in self.reruns if rerun.score is not None)]


async def load_agreement(connection: Connection, metric: MetricSettings, version: str) -> Agreement:
    """Compute the agreement from stored verdicts, without judge requests."""
    stored_labels = await labels.load_binding_labels(connection, metric.name)
    is_faulty = {(label.session_id, label.subject): label.faulty for label in stored_labels}
    verdicts = await scores.load_verdicts(connection, {session_id for session_id, _ in is_faulty})
    samples = [
        LabelledScore(verdict.score or 0, is_faulty[session_id, verdict.target])
        for session_id, session_verdicts in verdicts.items()
        for verdict in session_verdicts
        if (verdict.binding, verdict.version) == (metric.name, version) and (session_id, verdict.target) in is_faulty
    ]
    return measures.compute_agreement(samples, metric.threshold)


async def store_labels(history: SessionHistory, new_labels: Iterable[Label]) -> list[Label]:
    """Return the labels whose session is unknown, which are not stored."""
    resolved_labels, unknown_labels = [], []
    async with history.database.begin_read() as connection:
        for label in new_labels:
            if session_id := await traces.resolve_session_id(connection, label.session_id):
                resolved_labels.append(label._replace(session_id=session_id))
            else:
                unknown_labels.append(label)
    for start in range(0, len(resolved_labels), MAX_LOCKED_SESSIONS):
        batch = resolved_labels[start : start + MAX_LOCKED_SESSIONS]
        async with history.database.begin_transaction() as transaction:
            await transaction.lock_sessions(label.session_id for label in batch)
            await labels.save_labels(transaction, batch)
    return unknown_labels


def _build_label_result(label: Label, score: float | None, reason: str | None) -> LabelResult:
    return LabelResult(label.session_id, label.subject, "fail" if label.faulty else "pass", label.note, score, reason)


class Calibrator:
    """Judges each labelled target that has no verdict of this version, ignoring `where` and `sample`."""

    def __init__(self, history: SessionHistory, binding: Binding, rerun_count: int) -> None:
        self._history, self._binding, self._rerun_count = history, binding, rerun_count
        self._version = history.registry.get_version(binding)
        self._pending_labels: dict[str, list[Label]] = {}

    async def build_report(self, unknown_labels: Iterable[Label] = ()) -> CalibrationReport:
        async with self._history.database.begin_read() as connection:
            for label in await labels.load_binding_labels(connection, self._binding.name):
                self._pending_labels.setdefault(label.session_id, []).append(label)
        outcomes: list[_JudgedLabel | LabelResult] = [
            _build_label_result(label, None, "there is no such session") for label in unknown_labels
        ]
        session_ids, by_session = list(self._pending_labels), dict[str, list[_JudgedLabel | LabelResult]]()
        async for page in self._history.process_sessions(session_ids, "Judging", self._judge_session):
            by_session |= {loaded.id: session_outcomes for loaded, session_outcomes in page}
        outcomes += [outcome for session_id in session_ids for outcome in by_session.get(session_id, ())]
        outcomes += [
            _build_label_result(label, None, "the session's spans were deleted")
            for expired_labels in self._pending_labels.values()
            for label in expired_labels
        ]
        judged = [outcome for outcome in outcomes if isinstance(outcome, _JudgedLabel)]
        return self._summarize_results(judged, [outcome for outcome in outcomes if isinstance(outcome, LabelResult)])

    async def _judge_session(self, loaded: LoadedSession) -> list[_JudgedLabel | LabelResult]:
        session_labels = self._pending_labels.pop(loaded.id)
        targets_by_id = {
            target.id: target for target in select_targets(self._binding, loaded.evaluation, Unpacker()(loaded.traces))
        }
        return await asyncio.gather(
            *(self._judge_label(loaded, label, targets_by_id.get(label.subject)) for label in session_labels)
        )

    async def _judge_label(
        self, loaded: LoadedSession, label: Label, target: Target | None
    ) -> _JudgedLabel | LabelResult:
        if target is None:
            return _build_label_result(label, None, f"it is not a target at the level {self._binding.level}")
        request = self._history.registry.build_request(self._binding, target)
        score = await self._history.get_or_request_score(self._binding, loaded, request)
        if score.score is None:
            return _build_label_result(label, None, score.reason)
        reruns = await asyncio.gather(
            *(self._history.request_score(self._binding, request) for _ in range(self._rerun_count))
        )
        versions = [
            verdict
            for verdict in loaded.stored_scores.verdicts.values()
            if (verdict.binding, verdict.target) == (score.binding, score.target)
        ]
        return _JudgedLabel(label, score.score, score.reason, reruns, versions)

    def _summarize_results(self, judged: list[_JudgedLabel], unscored: list[LabelResult]) -> CalibrationReport:
        threshold, samples = self._binding.threshold, [result.labelled_score for result in judged]
        current = measures.compute_agreement(samples, threshold)
        disagreements = [result for result in judged if (result.score < threshold) != result.label.faulty]
        disagreements.sort(key=lambda result: -abs(result.score - threshold))
        return CalibrationReport(
            binding=self._binding.name,
            version=self._version,
            calibrated=current.shortfall is None,
            shortfall=current.shortfall,
            current=current,
            best=measures.find_best_threshold(samples, threshold),
            disagreements=[_build_label_result(result.label, result.score, result.reason) for result in disagreements],
            left_out=unscored,
            variance=measures.compute_variance((result.scores for result in judged), threshold),
            missing_reruns=Counter(
                str(rerun.reason) for result in judged for rerun in result.reruns if rerun.score is None
            ),
            drift=self._compute_drifts(judged),
        )

    def _compute_drifts(self, judged: list[_JudgedLabel]) -> list[Drift]:
        pairs_by_version: dict[str, list[tuple[LabelledScore, LabelledScore]]] = {}
        models = {}
        for result in judged:
            for verdict in result.versions:
                if verdict.version and verdict.version != self._version:
                    pairs_by_version.setdefault(verdict.version, []).append(
                        (LabelledScore(verdict.score or 0, result.label.faulty), result.labelled_score)
                    )
                    models[verdict.version] = verdict.model
        return [
            measures.compute_drift(version, models[version], pairs, self._binding.threshold)
            for version, pairs in pairs_by_version.items()
        ]
