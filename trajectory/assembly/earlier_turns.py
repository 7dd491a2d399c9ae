"""Replaces the earlier traces of a long session with their totals, so that they need not be read again."""

from collections import Counter
from collections.abc import Callable, Collection
from operator import attrgetter

from msgspec.structs import replace

from trajectory.assembly.origins import list_origins, select_origins, select_traces
from trajectory.model import EarlierTurns, ModelCall, ModelTotals, Session, Step, TraceSummary

ComputeCost = Callable[[Session], float]

_TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_get_model = attrgetter("provider", "model")


def summarize_traces(
    session: Session, trace_ids: Collection[str], cited_ids: Collection[str], compute_cost: ComputeCost
) -> Session:
    """Returns a session with no turns, and one summary for each origin of `trace_ids`.

    Each of `cited_ids` keeps an empty summary, which gives its origin and time to a later finding.
    """
    selected = select_traces(session, trace_ids)
    summaries: dict[str, TraceSummary] = {}
    for origin in list_origins(selected):
        part = select_origins(selected, origin.__eq__)
        totals = _compute_totals(part, compute_cost(part))
        summaries[totals.last_step.trace_id if totals.last_step else next(iter(part.traces))] = replace(
            next(iter(part.traces.values())),
            attributes=part.attributes,
            span_count=part.spans,
            start=part.start,
            end=part.end,
            input_tokens=part.input_tokens,
            output_tokens=part.output_tokens,
            earlier=totals,
        )
    for key, item in selected.traces.items():
        if key in cited_ids and key not in summaries:
            summaries[key] = replace(item, attributes={}, span_count=0, input_tokens=0, output_tokens=0, earlier=None)
    names = {"service": session.service, "agent": session.agent, "agent_version": session.agent_version}
    return replace(
        selected,
        **names,
        traces=summaries,
        turns=[],
        model_calls=[],
        tool_calls=[],
        failures=[],
        feedback=[],
        has_earlier_totals=True,
    )


def _compute_totals(session: Session, cost: float) -> EarlierTurns:
    earlier = session.list_earlier_turns()
    calls = Counter(call.name for call in session.tool_calls)
    failures = Counter(call.name for call in session.tool_calls if call.failed)
    succeeded = {call.name for call in session.tool_calls if call.ran and not call.failed}
    for totals in earlier:
        calls.update(totals.calls)
        failures.update(totals.failures)
        succeeded |= totals.succeeded_tools
    last_step = session.get_last_step()
    return EarlierTurns(
        calls,
        failures,
        succeeded,
        _sum_by_model(session.list_model_usage()),
        cost,
        session.has_missing_steps(),
        last_step and Step(trace_id=last_step.trace_id, span_id=last_step.span_id),
    )


def _sum_by_model(items: list[ModelCall | ModelTotals]) -> list[ModelTotals]:
    by_model: dict[tuple[str | None, str | None], list[ModelCall | ModelTotals]] = {}
    for item in items:
        by_model.setdefault(_get_model(item), []).append(item)
    return [
        ModelTotals(
            *model,
            sum(item.call_count for item in group),
            *(sum(getattr(item, name) or 0 for item in group) for name in _TOKEN_FIELDS),
        )
        for model, group in by_model.items()
    ]
