"""Runs the checks for the rules of one contract."""

from collections.abc import Callable, Iterator

from detectors.analysis.progress import get_progress, is_pending
from detectors.contracts import arguments, confirmation, limits, read_back, tools
from detectors.contracts.outcomes import MISSING_STEPS, Outcomes, UncheckedRule, has_missing_steps
from detectors.contracts.settings import Contract, Rules
from detectors.detector import Context
from trajectory.findings import Finding, Unchecked
from trajectory.model import Session
from trajectory.values import to_name

Check = Callable[[Rules, Context], Outcomes]

_TOOL_CHECKS: tuple[Check, ...] = (
    tools.check_allowed_tools,
    tools.check_forbidden_tools,
    tools.check_required_tools,
    tools.check_requires,
    confirmation.check_confirm,
    arguments.check_arguments,
    arguments.check_schemas,
    tools.check_escalation,
    read_back.check_read_back,
    limits.check_max_steps,
)
CHECKS: tuple[Check, ...] = (*_TOOL_CHECKS, limits.check_max_latency, limits.check_max_tokens, limits.check_max_cost)
"""Each is named `check_<key>`, after its key in `Rules`."""

_ABSENCE_CHECKS = (tools.check_required_tools, tools.check_escalation, read_back.check_read_back)
_SESSION_CHECKS = (*_ABSENCE_CHECKS, limits.check_max_tokens, limits.check_max_cost)


def check_contract(contract: Contract, context: Context) -> Iterator[Finding | Unchecked]:
    """Ignores `contract.where`. Each finding's subject and unchecked reason starts with `contract/rule`."""
    for check in CHECKS:
        if getattr(contract, key := check.__name__.removeprefix("check_")) in (None, (), {}):
            continue
        if gap := _describe_gap(check, context):
            yield Unchecked(reason=f"{contract.name}/{key}: {gap}")
        for outcome in () if gap and gap != MISSING_STEPS and check in _ABSENCE_CHECKS else check(contract, context):
            rule = to_name(f"{contract.name}/{outcome.rule}")
            if isinstance(outcome, UncheckedRule):
                yield Unchecked(reason=f"{rule}: {outcome.reason}")
                continue
            if context.scope and check in _SESSION_CHECKS:
                if not context.scope.is_last:
                    continue
                context.scope.untrimmed_subjects.add(("contract", rule))
            finding = Finding(
                subject=rule,
                severity=contract.severity,
                category=outcome.category,
                layer=outcome.layer,
                summary=f"{contract.name}: {outcome.summary}",
                evidence=[outcome.evidence],
            )
            yield from _apply_progress(finding, context) if check in _ABSENCE_CHECKS else [finding]


def _apply_progress(finding: Finding, context: Context) -> Iterator[Finding | Unchecked]:
    """For a call that must have happened by the end. If the last turn never ends, the agent may not be at fault."""
    progress = context.memoize(get_progress)
    if is_pending(context):
        context.deferred.add(("contract", finding.subject))
        yield Unchecked(reason=f"{finding.subject}: the session is still {progress}")
        return
    if progress != "ended" and finding.severity == "critical":
        finding.severity = "warn"
        yield Unchecked(reason=f"{finding.subject}: not met when the session stopped, with its last turn {progress}")
    yield finding


def _describe_gap(check: Check, context: Context) -> str | None:
    """Returns why the session cannot prove that the rule holds. It may still prove a violation."""
    session = context.session
    if session.get_last_step() is None:
        return "the session has no model or tool calls"
    if check in _TOOL_CHECKS and _may_lack_tool_calls(session):
        return "the trace has no tool spans, and a model's reply was not recorded"
    if any(map(has_missing_steps, session.turns)):
        return MISSING_STEPS
    return None


def _may_lack_tool_calls(session: Session) -> bool:
    has_calls = session.tool_calls or any(totals.calls for totals in session.list_earlier_turns())
    return not has_calls and any(
        call.finish_reason == "tool_calls" or (call.reply is None and call.finish_reason is None and not call.failed)
        for call in session.model_calls
    )
