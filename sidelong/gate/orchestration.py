"""Runs the gate: records attempts, evaluates them, and stores the run."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from urllib.parse import quote

from collector.ingest.intake import Intake
from collector.ingest.redaction.records import Redactor
from scoring.registry import JudgeRegistry
from scoring.settings import Binding
from sidelong.cli.terminal import show_progress_bar
from sidelong.config import Config
from sidelong.config_file import require_judge_variables
from sidelong.gate import stored_runs
from sidelong.gate.cases.model import Case, Document
from sidelong.gate.cases.normalization import fill_placeholders, mask_document
from sidelong.gate.cases.reader import ParsedCase
from sidelong.gate.checks.attempt_evaluator import AttemptEvaluator
from sidelong.gate.checks.decision import GateDecision
from sidelong.gate.checks.regression import describe_case_differences
from sidelong.gate.checks.scorer import GateScorer, select_criteria_binding
from sidelong.gate.options import GateOptions
from sidelong.gate.recording import Recording
from sidelong.gate.results import CaseResult, Run, get_case_status
from sidelong.gate.stored_runs import RunInputs, find_baseline, load_replay_inputs
from sidelong_common.errors import UsageError
from sidelong_common.validation import convert_settings
from storage import metadata
from storage.database import Database
from trajectory.assembly.conventions import Conventions
from trajectory.selector import matches_any_name

Recordings = Mapping[str, list[Recording]]


async def run_gate(config: Config, database: Database, parsed_cases: list[ParsedCase], options: GateOptions) -> Run:
    """Raises UsageError only before the agent is started."""
    # The database's hash key gives a secret the same mask in cases, spans and later replays.
    redactor = Redactor(config.redaction, await metadata.get_hash_key(database))
    documents: Mapping[str, Document] = {
        parsed.case.id: mask_document(parsed.document, redactor.masker) for parsed in parsed_cases
    }
    async with database.begin_read() as connection:
        baseline = await find_baseline(connection, options.baseline) if options.baseline else None
        replay_inputs = await load_replay_inputs(connection, options.target) if options.source == "replay" else None
    documents = documents or (replay_inputs.documents if replay_inputs else {})
    cases = [convert_settings(document, Case) for document in documents.values()]
    criteria_binding = _find_criteria_binding(config, cases)
    bindings_by_name = {binding.name: binding for binding in (*config.bindings, criteria_binding) if binding}
    require_judge_variables(options.config_file, config, filter(None, (*config.bindings, criteria_binding)))
    async with JudgeRegistry(config) as registry:
        blocking_bindings = [
            name
            for name, binding in bindings_by_name.items()
            if await _is_blocking_binding(config, database, registry, binding)
        ]
        if replay_inputs:
            recordings = replay_inputs.recordings
        else:
            recordings = await _record_attempts(config, redactor, parsed_cases, options)
        recordings = {case.id: recordings.get(case.id) or [Recording()] for case in cases}
        scorer = GateScorer(registry, config.bindings, criteria_binding, blocking_bindings)
        evaluator = AttemptEvaluator(config, config.gate, cases, scorer, redactor.masker.create_mask)
        results = await asyncio.gather(
            *(_evaluate_case(config, evaluator, case, recordings[case.id]) for case in cases)
        )
        evaluator_version = _compute_evaluator_version(
            config, list(map(registry.get_version, bindings_by_name.values()))
        )
    baseline_cases = {case.id: case for case in baseline.run.cases} if baseline else None
    decision = GateDecision(config.gate, results, baseline_cases, blocking_bindings, datetime.now(UTC).date())
    for result in results:
        result.blocking = result.id in decision.blocking
        if baseline_cases:
            result.differences = list(describe_case_differences(result, baseline_cases, config.gate.latency_slack))
    run = Run(
        passed=decision.passed,
        source=options.source,
        evaluator_version=evaluator_version,
        baseline=baseline.name if baseline else None,
        dimensions=decision.dimensions,
        overrides=decision.overrides,
        dropped_cases=[case_id for case_id in baseline_cases or () if case_id not in documents],
        unmatched=evaluator.unmatched.list_messages(),
        cases=results,
    )
    async with database.begin_transaction() as transaction:
        await stored_runs.expire_runs_without_sidecar(transaction, config.retention)
        run.id = await stored_runs.save_run(transaction, run, RunInputs(documents, recordings))
    run.url = config.public_url and f"{config.public_url.rstrip('/')}/runs/{run.id}"
    return run


def _find_criteria_binding(config: Config, cases: list[Case]) -> Binding | None:
    try:
        return select_criteria_binding(config, config.gate.judge) if any(case.has_criteria for case in cases) else None
    except ValueError as error:
        raise UsageError(f"gate.judge: {error}") from error


async def _is_blocking_binding(config: Config, database: Database, registry: JudgeRegistry, binding: Binding) -> bool:
    from scoring.calibration.report import load_agreement

    if matches_any_name(config.gate.blocking_judges, [binding.name]):
        return True
    async with database.begin_read() as connection:
        return (await load_agreement(connection, binding, registry.get_version(binding))).shortfall is None


async def _record_attempts(
    config: Config, redactor: Redactor, parsed_cases: list[ParsedCase], options: GateOptions
) -> Recordings:
    intake, cases = Intake(Conventions(config.reading), redactor), [parsed.case for parsed in parsed_cases]
    if options.source == "traces":
        from sidelong.gate.runners.trace_files import read_attempts

        return read_attempts(options.traces, cases, config, intake)
    if locations := [parsed.location for parsed in parsed_cases if not parsed.case.input]:
        raise UsageError(*(f"{location}: input: is required with --{options.source}" for location in locations))
    if options.source == "run":
        from sidelong.gate.runners.command import CommandRunner

        command_runner = CommandRunner(options.target, config, intake, redactor.masker)
        return await _run_attempts(config, cases, command_runner.run_attempt)
    from sidelong.gate.runners.url import UrlRunner

    url_runner = UrlRunner(options.target, config, intake, redactor)
    async with url_runner.connect(options.listen):
        return await _run_attempts(config, cases, url_runner.run_attempt)


async def _run_attempts(
    config: Config, cases: list[Case], run_attempt: Callable[[Case], Awaitable[Recording]]
) -> Recordings:
    semaphore = asyncio.Semaphore(config.gate.parallel)

    async def run_with_semaphore(case: Case) -> Recording:
        async with semaphore:
            recording = await run_attempt(case)
        advance(1)
        return recording

    with show_progress_bar("Running", len(cases) * config.gate.repeat) as advance:
        async with asyncio.TaskGroup() as group:
            tasks = {
                case.id: [group.create_task(run_with_semaphore(case)) for _ in range(config.gate.repeat)]
                for case in cases
            }
    return {case_id: [task.result() for task in case_tasks] for case_id, case_tasks in tasks.items()}


async def _evaluate_case(
    config: Config, evaluator: AttemptEvaluator, case: Case, recordings: list[Recording]
) -> CaseResult:
    attempts = await asyncio.gather(*(evaluator.evaluate(case, recording) for recording in recordings))
    for attempt, recording in zip(attempts, recordings, strict=True):
        attempt.url = _build_attempt_url(config, recording)
    return CaseResult(
        case.id, get_case_status(attempts), list(case.tags), attempts, promoted_from=case.source.url or None
    )


def _build_attempt_url(config: Config, recording: Recording) -> str | None:
    if recording.traces and config.gate.trace_url:
        ids = {"trace_id": recording.traces[0].id, "session_id": quote(recording.session_id or "", safe="")}
        return str(fill_placeholders(config.gate.trace_url, ids))
    if recording.session_id and config.public_url:
        from sidelong.web.links import build_session_url

        return build_session_url(config.public_url, recording.session_id)
    return None


def _compute_evaluator_version(config: Config, judge_versions: list[str]) -> str:
    """Changes with Sidelong's version, the detection and tool_correctness settings, and `judge_versions`."""
    return config.compute_digest(config.gate.tool_correctness, judge_versions)
