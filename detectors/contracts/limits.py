"""Limits on a turn's steps and time, and on a session's tokens and cost."""

from detectors.contracts.outcomes import Outcomes, UncheckedRule, Violation
from detectors.contracts.settings import Rules
from detectors.detector import Context, cite
from detectors.pricing import Prices
from detectors.settings import DetectionSettings
from trajectory.model import ModelCall, Session, Step, ToolCall

_NO_USAGE = "a model call has no token counts"


def check_max_steps(rules: Rules, context: Context) -> Outcomes:
    for turn in context.session.turns:
        steps = [step for step in turn.steps if type(step) in (ModelCall, ToolCall)]
        if (limit := rules.max_steps) and len(steps) > limit:
            summary = f"a turn took {len(steps)} steps, over the limit of {limit}"
            evidence = cite(steps[limit], "the first step over the limit")
            yield Violation("max_steps", summary, "cost", "selection", evidence)


def check_max_latency(rules: Rules, context: Context) -> Outcomes:
    for turn in context.session.turns:
        timed = [step for step in turn.steps if 0 < step.start <= step.end]
        seconds = _compute_active_seconds(timed)
        if (limit := rules.max_latency) and seconds > limit:
            slowest = max(timed, key=lambda step: step.end - step.start)
            evidence = cite(slowest, f"the slowest step took {(slowest.end - slowest.start) / 1e9:g} s")
            summary = f"a turn took {seconds:g} s, over the limit of {limit:g} s"
            yield Violation("max_latency", summary, "timeout", "results", evidence)
        elif len(timed) < len(turn.steps):
            yield UncheckedRule("max_latency", "a step has no start or no end")


def _compute_active_seconds(steps: list[Step]) -> float:
    """Excludes the time between traces, in which a turn waits for the user."""
    extents: dict[str, tuple[int, int]] = {}
    for step in steps:
        start, end = extents.get(step.trace_id, (step.start, step.end))
        extents[step.trace_id] = min(start, step.start), max(end, step.end)
    active_ns = latest_end = 0
    for start, end in sorted(extents.values()):
        active_ns += max(0, end - max(start, latest_end))
        latest_end = max(latest_end, end)
    return active_ns / 1e9


def check_max_tokens(rules: Rules, context: Context) -> Outcomes:
    session = context.session
    tokens, calls, usage = (
        session.input_tokens + session.output_tokens,
        _list_billed_calls(session),
        session.list_model_usage(),
    )
    missing_usage_count = sum(call.input_tokens is None or call.output_tokens is None for call in calls)
    has_parent_usage = tokens > sum((item.input_tokens or 0) + (item.output_tokens or 0) for item in usage)
    if (limit := rules.max_tokens) and tokens > limit and (last_step := session.get_last_step()):
        evidence = cite(last_step, f"{session.input_tokens} in, {session.output_tokens} out by now")
        summary = f"the session used {tokens} tokens, over the limit of {limit}"
        yield Violation("max_tokens", summary, "cost", "handling", evidence)
    elif (missing_usage_count or not usage) and not has_parent_usage:
        yield UncheckedRule("max_tokens", _NO_USAGE if missing_usage_count else "the session has no model calls")


def check_max_cost(rules: Rules, context: Context) -> Outcomes:
    session = context.session
    costs = _compute_costs(session, Prices(context.settings.prices))
    total = _sum_costs(session, costs)
    if (limit := rules.max_cost) is not None and total > limit:
        at_least = "at least " if None in costs.values() else ""
        summary = f"the session cost {at_least}${total:.6g}, over the limit of ${limit:g}"
        if session.has_earlier_totals or not any(costs.values()):
            evidence = cite(session.get_last_step() or Step(), f"${total:.6g} by now")
        else:
            costliest = max(costs, key=lambda call: costs[call] or 0)
            evidence = cite(costliest, f"the most expensive call cost ${costs[costliest]:.6g}")
        yield Violation("max_cost", summary, "cost", "handling", evidence)
        return
    if not session.list_model_usage():
        yield UncheckedRule("max_cost", "the session has no model calls")
    for call in (call for call, cost in costs.items() if cost is None):
        if call.input_tokens is None or call.output_tokens is None:
            yield UncheckedRule("max_cost", _NO_USAGE)
        elif call.model is None:
            yield UncheckedRule("max_cost", "a model call does not name its model")
        else:
            yield UncheckedRule("max_cost", f"the price of {call.model} is unknown; add it to `prices`")


def compute_known_cost(settings: DetectionSettings, session: Session) -> float:
    """Zero unless a contract limits the cost, since the built-in prices are slow to load."""
    if all(contract.max_cost is None for contract in settings.contracts):
        return 0
    return _sum_costs(session, _compute_costs(session, Prices(settings.prices)))


def _compute_costs(session: Session, prices: Prices) -> dict[ModelCall, float | None]:
    return {call: _compute_call_cost(call, prices) for call in _list_billed_calls(session)}


def _sum_costs(session: Session, costs: dict[ModelCall, float | None]) -> float:
    return round(sum(filter(None, costs.values())) + sum(totals.cost for totals in session.list_earlier_turns()), 12)


def _list_billed_calls(session: Session) -> list[ModelCall]:
    return [call for call in session.model_calls if not call.failed or call.input_tokens or call.output_tokens]


def _compute_call_cost(call: ModelCall, prices: Prices) -> float | None:
    return prices.compute_cost(
        call.model,
        call.provider,
        call.input_tokens,
        call.output_tokens,
        cache_read_tokens=call.cache_read_tokens,
        cache_write_tokens=call.cache_write_tokens,
        timestamp_ns=call.start,
    )
