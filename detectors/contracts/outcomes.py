"""The results of contract checks, and the call filters that the checks share. A satisfied rule yields no result."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import dropwhile
from typing import NamedTuple

from detectors.analysis.calls import index_turns
from detectors.contracts.settings import Contract, Rules
from detectors.detector import Context
from trajectory.findings import Category, Evidence, Layer
from trajectory.model import Step, ToolCall, Turn
from trajectory.selector import matches_any_name


class Violation(NamedTuple):
    rule: str
    summary: str
    """Contains only text from the contract, public tool names and counts."""
    category: Category
    layer: Layer
    evidence: Evidence


class UncheckedRule(NamedTuple):
    rule: str
    reason: str


Outcomes = Iterator[Violation | UncheckedRule]

MISSING_STEPS = "some of the session's steps were not read or not recorded"


def has_missing_steps(turn: Turn) -> bool:
    return not turn.gaps.isdisjoint(("steps", "later_spans"))


def may_precede_gap(call: ToolCall, context: Context) -> bool:
    """Whether a missing step may have followed `call`, which may be from an earlier window."""
    return context.memoize(index_turns).get(call, -1) <= context.memoize(_find_last_gap)


def _find_last_gap(context: Context) -> float:
    turns = context.session.turns
    return max((index for index, turn in enumerate(turns) if has_missing_steps(turn)), default=-math.inf)


def build_rule_key(rules: Rules, kind: str, index: int) -> str:
    """Identifies the rule at `index` of the list `kind` among all contracts."""
    return f"{rules.name if isinstance(rules, Contract) else ''}/{kind}/{index}"


def list_open_calls(key: str, context: Context) -> list[ToolCall]:
    """Returns what `WindowScope.carry_open_calls` kept of the turns before this window."""
    return context.scope.incoming.open_calls.get(key, []) if context.scope else []


def list_earlier_successes(context: Context) -> list[str]:
    """The tools that succeeded before this window."""
    return [tool for totals in context.session.list_earlier_turns() for tool in totals.succeeded_tools]


def find_steps_after_gap(context: Context) -> set[Step]:
    """The steps that a missing step may have preceded."""
    session = context.session
    gaps = ("steps",) if session.has_earlier_totals else ("earlier_turns", "steps")
    has_earlier_gap = any(totals.has_missing_steps for totals in session.list_earlier_turns())
    turns = dropwhile(lambda turn: not has_earlier_gap and turn.gaps.isdisjoint(gaps), session.turns)
    return {step for turn in turns for step in turn.steps}


@lru_cache(maxsize=4096)
def matches_tool(tool: str, *globs: str) -> bool:
    return matches_any_name(globs, [tool])


def find_calls(globs: Sequence[str], context: Context) -> list[ToolCall]:
    """Returns the calls that match `globs` and are not in the detector's `ignore_tools`."""
    calls = context.session.tool_calls
    return [call for call in calls if matches_tool(call.name, *globs) and context.watches("contract", call.name)]


def has_succeeded(call: ToolCall) -> bool:
    return call.ran and not call.failed
