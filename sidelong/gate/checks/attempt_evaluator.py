"""Evaluates the recording of an attempt with the sidecar's engine and judges."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from detectors.actions import Actions
from detectors.contracts.check import check_contract
from detectors.contracts.settings import Contract
from detectors.contracts.unmatched import UnmatchedNames
from detectors.detector import Context, quote
from detectors.engine import Engine
from detectors.pricing import Prices
from scoring import placeholders
from scoring.settings import ScoringSettings
from sidelong.gate.cases.model import Case, list_detector_globs, matches_finding
from sidelong.gate.checks import measurements
from sidelong.gate.checks.assertions import (
    check_calls,
    check_calls_are_recorded,
    check_contracts_apply,
    check_findings,
    check_output,
    check_schemas,
    list_executed_calls,
)
from sidelong.gate.checks.execution import EXPECTATION_HINT, check_input, find_execution_errors, find_fixture_errors
from sidelong.gate.checks.scorer import GateScorer
from sidelong.gate.checks.tool_correctness import compare_tool_calls
from sidelong.gate.recording import Recording, build_session
from sidelong.gate.results import Attempt, FindingSummary, ToolCallSummary
from sidelong.gate.settings import GateSettings
from sidelong_common.stages import run_stages
from trajectory.assembly.conventions import Conventions
from trajectory.findings import Evaluation, Finding, Layer
from trajectory.masks import CreateMask
from trajectory.model import ModelCall, Session, ToolCall
from trajectory.selector import matches_any_name
from trajectory.values import decode_value, to_text

_DIAGNOSES_BY_LAYER: dict[Layer, str] = {
    "selection": "Selection: the agent chose the wrong tools, or the wrong order. Look at the prompt and the tools' "
    "descriptions.",
    "arguments": "Arguments: the right tool was given the wrong values. Look at its schema and at what the model was "
    "shown.",
    "results": "Results: a tool failed, or was too slow. Look at the tool, or at the fixture.",
    "handling": "Handling: the agent mishandled its tools' results.",
}


def _diagnose_attempt(attempt: Attempt) -> str | None:
    """Suggests the likely cause of a failed `attempt` from its checks and scores."""
    failed = [check for check in attempt.checks if check.status == "failed"]
    if attempt.errors or not failed:
        return None
    comparison = attempt.tool_correctness
    score_outcomes = {(score.metric, score.passed) for score in attempt.scores}
    if comparison and comparison.missing and ("task_success", True) in score_outcomes:
        return "Loose criteria: task_success passed although an expected call is missing. Make them ask for its result."
    if comparison and not comparison.passed:
        return _DIAGNOSES_BY_LAYER["arguments" if comparison.different and not comparison.missing else "selection"]
    if comparison and ("tools_error", False) in score_outcomes:
        return "Handling: the calls were right and tools_error failed, so check how the agent used the results."
    if failed_findings := [
        finding for finding in attempt.findings if any(finding.summary in check.message for check in failed)
    ]:
        return _DIAGNOSES_BY_LAYER[failed_findings[0].layer]
    if comparison and any(check.dimension == "task_success" for check in failed):
        return "Outcome: the calls were right and the task was not done. Look at the results and at the answer."
    return None


_DETECTORS_WITH_TOOL_SUBJECTS = (
    "duplicate_action",
    "risky_action",
    "ignored_error",
    "misreported_value",
    "redundancy",
    "ungrounded_argument",
)
NO_ASSERTION_MESSAGE = (
    "the case asserts nothing that can be checked; add forbidden_findings, expected_tools, expected_output, "
    "a rule, required_metrics, or success_criteria and a judge"
)


class AttemptEvaluator:
    def __init__(
        self,
        settings: ScoringSettings,
        gate: GateSettings,
        cases: Sequence[Case],
        scorer: GateScorer,
        create_mask: CreateMask,
    ) -> None:
        self._gate, self._scorer = gate, scorer
        self._prices, self._actions = Prices(settings.prices), Actions(settings.actions)
        self._contracts, self._create_mask = settings.contracts, create_mask
        self._engine = Engine(settings, create_mask)
        unsilenced = _remove_silencing(settings, cases)
        has_silenced_detectors = unsilenced.detectors != settings.detectors
        self._unsilenced_engine = Engine(unsilenced, create_mask) if has_silenced_detectors else self._engine
        attribute_keys = self._engine.conventions.selected_attributes.union(
            measurements.PROMPT_VERSION_ATTRIBUTES, *map(_collect_attribute_keys, cases)
        )
        self._engine.conventions = self._unsilenced_engine.conventions = Conventions(settings.reading, attribute_keys)
        self._detectors = [detector.name for detector in self._engine.detectors]
        self.unmatched = _collect_names(settings, cases)
        # A case's rules ignore the `contract` detector's `enabled` and `ignore_tools` settings.
        self._case_rule_settings = replace(
            settings, detectors={name: options for name, options in settings.detectors.items() if name != "contract"}
        )

    async def evaluate(self, case: Case, recording: Recording) -> Attempt:
        attempt = Attempt(errors=list(recording.errors), trace_ids=[trace.id for trace in recording.traces])
        if not recording.traces:
            attempt.errors = attempt.errors or ["no trace was recorded"]
            return attempt
        evaluation = _evaluate_recording(self._engine, recording.session_id or case.id, recording)
        session = evaluation.session
        self.unmatched.add_session(session)
        if not session.turns:
            attempt.errors.append("; ".join(["the trace has no model call and no tool call", *session.incomplete]))
            return attempt
        attempt.errors = attempt.errors or list(find_execution_errors(case, session, recording))
        attempt.errors = attempt.errors or list(find_fixture_errors(case, session, recording.served))
        unsilenced = self._add_silenced_results(case, evaluation, recording)
        attempt.errors += [f"the detector {name} raised or timed out" for name in sorted(evaluation.crashed)]
        if session.spans >= self._engine.conventions.max_spans:
            attempt.errors += session.incomplete
        self._apply_rules(case, evaluation)
        self._add_summary(attempt, evaluation)
        self._add_checks(attempt, case, evaluation, recording, list_executed_calls(unsilenced))
        if not attempt.errors:
            attempt.scores = await self._scorer.score_attempt(case, evaluation, recording.traces)
            attempt.checks += self._scorer.check_scores(case, attempt.scores)
            attempt.errors += [
                f"{score.binding} gave no score: {score.reason}" for score in attempt.scores if score.state == "error"
            ]
        if attempt.passed and not self._has_assertions(case, session, attempt):
            attempt.errors.append(NO_ASSERTION_MESSAGE)
        elif attempt.passed and case.needs_tool_call and not session.tool_calls:
            attempt.errors.append(f"the agent called no tool, so the case checked nothing: {EXPECTATION_HINT}")
        attempt.diagnosis = _diagnose_attempt(attempt)
        return attempt

    def _add_silenced_results(self, case: Case, evaluation: Evaluation, recording: Recording) -> Evaluation:
        """Adds the silenced results that `case` names to `evaluation`. Returns the unsilenced evaluation."""
        if self._unsilenced_engine is self._engine:
            return evaluation
        unsilenced = _evaluate_recording(self._unsilenced_engine, evaluation.session.id, recording)
        names = (*case.forbidden_findings, *case.expected_findings)
        globs = list_detector_globs(names)
        reported = {(finding.detector, finding.subject) for finding in evaluation.findings}
        evaluation.findings += [
            finding
            for finding in unsilenced.findings
            if matches_finding(finding, names) and (finding.detector, finding.subject) not in reported
        ]
        evaluation.unchecked += [
            item
            for item in unsilenced.unchecked
            if matches_any_name(globs, [item.detector]) and item not in evaluation.unchecked
        ]
        return unsilenced

    def _select_contracts(self, session: Session) -> list[Contract]:
        """Ignores `where.tool` and `where.finding`, which a fixed agent may no longer match."""
        return [
            contract
            for contract in self._contracts
            if replace(contract.where, tool=None, finding=None).matches(session)
        ]

    def _has_assertions(self, case: Case, session: Session, attempt: Attempt) -> bool:
        """Critical contracts and blocking judges count, except for a promoted case: they do not test its fault."""
        scored = {score.binding for score in attempt.scores if score.score is not None}
        if case.has_assertions or (case.has_criteria and scored):
            return True
        has_blocking_score = any(check.name in scored and not check.advisory for check in attempt.checks)
        severities = [contract.severity for contract in self._select_contracts(session)]
        has_contract = "contract" in self._detectors and "critical" in severities
        return not case.source.url and (has_blocking_score or has_contract)

    def _apply_rules(self, case: Case, evaluation: Evaluation) -> None:
        context = Context(
            evaluation.session,
            self._case_rule_settings,
            self._actions,
            evaluation.findings,
            create_mask=self._create_mask,
        )
        violations: dict[str, Finding] = {}
        for result in check_contract(case.to_contract(), context):
            result.detector = "contract"
            if isinstance(result, Finding):
                violations.setdefault(result.subject, result)
            elif result not in evaluation.unchecked:
                evaluation.unchecked.append(result)
        evaluation.findings += violations.values()

    def _add_summary(self, attempt: Attempt, evaluation: Evaluation) -> None:
        session = evaluation.session
        attempt.answer = (answer := _get_last_answer(session)) and quote(answer)
        attempt.tool_calls = [
            ToolCallSummary(call.name, _abbreviate_arguments(call.arguments), call.failed)
            for call in session.tool_calls
        ]
        attempt.findings = [
            FindingSummary(
                finding.detector,
                finding.subject,
                finding.severity,
                finding.layer,
                finding.summary,
                finding.without_evidence()["span_ids"],
            )
            for finding in evaluation.findings
        ]
        attempt.cost = measurements.compute_cost(session, self._prices)
        attempt.latency = measurements.compute_latency(session)
        attempt.tokens = session.input_tokens + session.output_tokens or None
        attempt.versions = measurements.read_versions(session)

    def _add_checks(
        self, attempt: Attempt, case: Case, evaluation: Evaluation, recording: Recording, calls: list[ToolCall]
    ) -> None:
        session, response = evaluation.session, recording.response
        attempt.checks += check_findings(
            case, evaluation, [detector.name for detector in self._unsilenced_engine.detectors]
        )
        attempt.checks += check_contracts_apply(case, self._select_contracts(session))
        attempt.checks += check_input(case, session)
        attempt.checks += check_schemas(case, evaluation, self._detectors)
        if case.expected_tools is not None:
            settings = case.merge_tool_correctness(self._gate.tool_correctness)
            attempt.tool_correctness = compare_tool_calls(case.expected_tools, calls, settings)
            attempt.checks += [check_calls(attempt.tool_correctness), *check_calls_are_recorded(session)]
        answer = _get_last_answer(session) or (response if isinstance(response, str) and response else None)
        fields = response if isinstance(response, dict | list) else decode_value(answer)
        attempt.checks += check_output(case, answer, fields, self._gate.url.outputs)


def _evaluate_recording(engine: Engine, session_id: str, recording: Recording) -> Evaluation:
    if recording.turns:
        return run_stages(engine.run_detectors(build_session(session_id, recording.turns, engine.conventions)))
    return engine.evaluate(session_id, recording.traces)


def _remove_silencing(settings: ScoringSettings, cases: Sequence[Case]) -> ScoringSettings:
    """`settings` without `enabled: false` and `ignore_tools` on the detectors that any of `cases` depends on."""
    globs = {glob for case in cases for glob in list_detector_globs(case.forbidden_findings + case.expected_findings)}
    if any(case.expected_tools is not None for case in cases):
        globs.add("unfinished")  # `list_executed_calls` reads its findings.
    detectors = {
        name: replace(options, enabled=True, ignore_tools=()) if matches_any_name(globs, [name]) else options
        for name, options in settings.detectors.items()
    }
    return replace(settings, detectors=detectors)


def _collect_names(settings: ScoringSettings, cases: Sequence[Case]) -> UnmatchedNames:
    unmatched = UnmatchedNames(settings)
    for binding in settings.bindings:
        unmatched.add_selector(f"binding {binding.name}", binding.where)
    for case in cases:
        parts = (name.casefold().partition(":") for name in case.forbidden_findings)
        subjects = [subject for detector, _, subject in parts if subject and detector in _DETECTORS_WITH_TOOL_SUBJECTS]
        expected = [call.name for call in case.expected_tools or ()]
        unmatched.add_tool_globs(f"case {case.id}", [*case.list_tool_globs(), *expected, *subjects])
        unmatched.add_known_tools(response.tool for response in case.fixture)
    return unmatched


def _get_last_answer(session: Session) -> str | None:
    """Skips turns with only tool calls, such as a logging call traced separately after the answer."""
    turns = [
        turn
        for turn in session.turns
        if turn.input or turn.output or any(isinstance(step, ModelCall) for step in turn.steps)
    ]
    return turns[-1].output if turns else None


def _abbreviate_arguments(arguments: Any) -> Any:
    """Returns `arguments` unchanged, or a text excerpt if they are long or truncated."""
    return quote(arguments) if isinstance(arguments, str) or quote(arguments) != to_text(arguments) else arguments


def _collect_attribute_keys(case: Case) -> set[str]:
    names = (
        name for text in (case.task_description, *case.success_criteria) for name in placeholders.parse_names(text)
    )
    return case.list_selected_attributes() | {name.removeprefix("attributes.") for name in names}
