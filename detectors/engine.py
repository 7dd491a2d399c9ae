"""Reads a session from its spans and runs the detectors on it. Every command uses this engine."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import structlog

from detectors.actions import Actions
from detectors.analysis.failures import classify_failures
from detectors.analysis.tool_catalog import build_tool_catalog
from detectors.attribution import assign_origins
from detectors.blindness import apply_blind_spots
from detectors.checkpoints import (
    MAX_EVIDENCE,
    MAX_REASONS,
    Checkpoint,
    WindowState,
    add_earlier_results,
    build_checkpoint,
    decode_state,
)
from detectors.detector import Context, Detector, DetectorError
from detectors.registry import load_detectors
from detectors.settings import DetectionSettings, DetectorSettings
from detectors.shared_causes import link_shared_causes
from detectors.window_scope import WindowScope
from sidelong_common.stages import Stages, run_stages
from trajectory.assembly.conventions import Conventions
from trajectory.assembly.fault_times import assign_fault_times
from trajectory.assembly.gaps import mark_expired_turns
from trajectory.assembly.origins import get_trace_origin
from trajectory.assembly.reader import Trace, read_session
from trajectory.assembly.windows import WindowJoiner, WindowReader
from trajectory.findings import Evaluation, Finding, Unchecked, build_finding_id, get_severity_rank
from trajectory.masks import CreateMask
from trajectory.model import Session

log = structlog.get_logger()


class Engine:
    def __init__(self, settings: DetectionSettings, create_mask: CreateMask | None) -> None:
        """`create_mask` must use the hash key of the spans. Pass None only if no findings are needed."""
        self._settings, self._create_mask = settings, create_mask
        self._actions = Actions(settings.actions)
        available = load_detectors(settings)
        attributes = settings.list_selected_attributes().union(*(detector.attributes for detector in available))
        self.conventions = Conventions(settings.reading, attributes)
        self._detector_settings = {d.name: settings.detectors.get(d.name, DetectorSettings()) for d in available}
        self.detectors = [
            replace(detector, severities=(overrides.severity,)) if overrides.severity else detector
            for detector in available
            if (overrides := self._detector_settings[detector.name]).enabled
        ]
        self._is_incremental = all(detector.incremental or not detector.is_custom for detector in self.detectors)
        if any(detector.is_custom for detector in self.detectors):
            from detectors.custom.runner import CustomDetectorRunner  # Keeps `multiprocessing` out of other start-ups.

            runner = CustomDetectorRunner(settings)
            self.detectors = [
                runner.wrap(d, self._detector_settings[d.name].timeout) if d.is_custom else d for d in self.detectors
            ]

    @cached_property
    def digest(self) -> str:
        """Changes with whatever decides the findings of given spans. A checkpoint is valid for one digest."""
        sources = [path.read_bytes() for path in self._settings.detector_files if path.is_file()]
        return self._settings.compute_digest([detector.name for detector in self.detectors], sources)

    def copy_without_detectors(self) -> Self:
        """It only reads and counts."""
        engine = copy(self)
        engine.detectors, engine._is_incremental = [], True
        vars(engine).pop("digest", None)
        return engine

    def read(self, session_id: str, traces: Iterable[Trace], defer_failures: bool = False) -> Session:
        """Never raises. If reading fails, returns a session with no spans and the cause in `incomplete`.

        With `defer_failures`, `ToolCall.failed` is only the reader's decision.
        """
        try:
            session = read_session(session_id, traces, self.conventions)
            if not defer_failures:
                classify_failures(Context(session, self._settings, self._actions))
            return session
        except Exception as error:
            return _build_unreadable_session(session_id, error)

    def evaluate(
        self, session_id: str, traces: Iterable[Trace], quiet: bool = True, has_expired_turns: bool = False
    ) -> Evaluation:
        return run_stages(self.evaluate_in_stages(session_id, traces, quiet, has_expired_turns))

    def evaluate_in_stages(
        self,
        session_id: str,
        traces: Iterable[Trace],
        quiet: bool = True,
        has_expired_turns: bool = False,
        may_resume: bool = False,
        encoded_state: bytes | None = None,
        add_checkpoint: Callable[[Checkpoint], None] | None = None,
    ) -> Stages[Evaluation]:
        """Never raises: one session or one detector must not stop the others.

        A long session is evaluated window by window. The results are those of the whole session, even if it resumes
        from a checkpoint's `encoded_state`, but the returned session has only the latest turns that were read.
        """
        reader = WindowReader(traces, self.conventions, self._is_incremental)
        joiner = WindowJoiner(self.conventions.max_spans)
        try:
            while True:
                state = decode_state(encoded_state) if encoded_state else WindowState(Evaluation(Session(session_id)))
                window = reader.read_window(state.build_session(), state.start)
                session, is_last = window.session, window.next_start is None
                if not session.spans:
                    return self.build_unchecked_evaluation(session)
                session.quiet = quiet or not is_last
                if has_expired_turns:
                    mark_expired_turns(session)
                if is_last and not state.start:  # Most sessions.
                    return (yield from self.run_detectors(session, may_resume))
                scope = WindowScope(window, state.carried)
                evaluation = yield from self.run_detectors(
                    session, may_resume and is_last, scope, state.earlier.findings
                )
                if state.start:
                    add_earlier_results(evaluation, state.earlier)
                if is_last:
                    joiner.add_window(window)
                    evaluation.session = joiner.build_session()
                    return evaluation
                checkpoint = build_checkpoint(evaluation, scope, state, reader.last_trace_id, self._settings)
                if add_checkpoint:
                    add_checkpoint(checkpoint)
                joiner.add_window(window)
                encoded_state = checkpoint.state  # Decoded again, so that resuming cannot differ from continuing.
        except Exception as error:
            return self.build_unchecked_evaluation(_build_unreadable_session(session_id, error))

    def run_detectors(
        self,
        session: Session,
        may_resume: bool = False,
        scope: WindowScope | None = None,
        earlier_findings: Iterable[Finding] = (),
    ) -> Stages[Evaluation]:
        """`scope` and `earlier_findings` are for one window of a long session."""
        evaluation = Evaluation(session)
        context = Context(
            session,
            self._settings,
            self._actions,
            list(earlier_findings),
            may_resume,
            evaluation.deferred,
            self._create_mask,
            scope,
        )
        if not self.detectors:
            classify_failures(context)
        for detector in self.detectors:
            yield
            try:
                context.memoize(classify_failures)  # Inside `try`, so that an exception makes the detector unchecked.
                self._run_detector(detector, context, evaluation)
            except DetectorError as error:
                details = {"exception": error.traceback_text} if error.traceback_text else {}
                log.error(f"a detector {error}", detector=detector.name, session=session.id, **details)
                _record_crash(evaluation, detector, str(error))
            except Exception as error:
                log.exception("a detector raised", detector=detector.name, session=session.id)
                _record_crash(evaluation, detector, f"raised {type(error).__name__}")
        link_shared_causes(evaluation.findings, context)
        if session.blind_spots:
            apply_blind_spots(evaluation, self.detectors)
        evaluation.made_up_tools = {call.name for call in context.memoize(build_tool_catalog).unknown_calls}
        evaluation.lacks_parent_span = bool(evaluation.findings) and any(
            "parent" in turn.gaps for turn in session.turns
        )
        context.clear_analyses()
        evaluation.findings.sort(key=lambda finding: -get_severity_rank(finding.severity))
        return evaluation

    def build_unchecked_evaluation(self, session: Session) -> Evaluation:
        names = [detector.name for detector in self.detectors]
        reason = "; ".join(session.incomplete) or "the session has no spans"
        return Evaluation(session, [], [Unchecked(detector=name, reason=reason) for name in names], set(names))

    def _run_detector(self, detector: Detector, context: Context, evaluation: Evaluation) -> None:
        if not (results := [*detector.detect(context.session, context)]):
            return
        by_subject: dict[tuple[str, str | None], Finding] = {}
        reasons: set[str] = set()
        for result in assign_origins(results, detector, context):
            result.detector = detector.name
            if isinstance(result, Unchecked):
                if result.reason not in reasons and len(reasons) < MAX_REASONS:
                    reasons.add(result.reason)
                    evaluation.unchecked.append(result)
            elif context.scope and not context.scope.trim_finding(result):
                continue
            elif (first := by_subject.setdefault((result.subject, result.service), result)) is not result:
                first.count += result.count
                first.evidence += result.evidence
                if get_severity_rank(result.severity) >= get_severity_rank(first.severity):
                    first.severity, first.agent, first.agent_version = (
                        result.severity,
                        result.agent,
                        result.agent_version,
                    )
        if by_subject:
            assign_fault_times([*by_subject.values()], context.session)
        lacks_history = detector.is_custom and not detector.incremental and context.session.has_earlier_totals
        for finding in by_subject.values():
            cited_trace_ids = (evidence.trace_id for evidence in finding.evidence)
            trace_id = next(
                (key for key in cited_trace_ids if get_trace_origin(context.session, key).service == finding.service),
                "",
            )
            finding.id = build_finding_id(context.session.id, detector.name, finding.subject, trace_id)
            finding.severity = self._detector_settings[detector.name].severity or finding.severity
            if finding.severity == "critical" and lacks_history:
                finding.severity = "warn"
            del finding.evidence[MAX_EVIDENCE:]
            evaluation.findings.append(finding)
            context.findings.append(finding)


def _build_unreadable_session(session_id: str, error: Exception) -> Session:
    log.exception("a session could not be read", session=session_id)
    return Session(session_id, incomplete=[f"the session could not be read ({type(error).__name__})"])


def _record_crash(evaluation: Evaluation, detector: Detector, cause: str) -> None:
    evaluation.crashed.add(detector.name)
    evaluation.unchecked.append(Unchecked(detector=detector.name, reason=f"the detector {cause}"))
