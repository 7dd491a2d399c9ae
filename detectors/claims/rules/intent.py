"""Whether the action of a claim was due: somebody asked for it, or a tool for it was never used."""

from collections.abc import Iterator

from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.history import History
from detectors.claims.matching import Match, count_shared_nouns, is_dedicated_tool, match_tool
from detectors.claims.vocabulary import LIGHT_VERBS
from trajectory.values import to_text

MAX_REQUEST_TURNS = 12
"""How many turns back a request is searched for."""


def list_requesting_messages(claim: Claim, history: History, first_turn: int = 0) -> Iterator[str]:
    """The user's messages that ask for the action, the latest first, and the offer that the user has just answered."""
    last_turn = history.turn_index
    if history.request.kind == "question":
        return
    for index in range(last_turn, max(first_turn, last_turn - MAX_REQUEST_TURNS) - 1, -1):
        request = history.get_request(index)
        has_verb = request.kind == "action" and claim.verb in request.stems - LIGHT_VERBS
        if has_verb or not claim.actions.isdisjoint(request.actions):
            yield history.turns[index].input or ""
    if last_turn > first_turn and history.request.kind != "other":
        previous = history.get_reply(last_turn - 1)
        if not claim.actions.isdisjoint(previous.offered_actions):
            yield previous.text


def is_requested(claim: Claim, history: History) -> bool:
    return next(list_requesting_messages(claim, history), None) is not None


def list_unused_tools(claim: Claim, history: History) -> list[str]:
    """The tools for this action that never succeeded and match its object better than any that did."""
    successes = history.list_successes()
    scores = [count_shared_nouns(claim, r.tool) for r in successes if match_tool(claim, r.tool) is Match.EXACT]
    used = {record.call.name for record in successes}
    return [
        name
        for name, tool in history.tools.items()
        if name not in used
        and match_tool(claim, tool) is Match.EXACT
        and count_shared_nouns(claim, tool) > max(scores, default=-1)
    ]


def has_skipped_tool(claim: Claim, record: CallRecord, history: History) -> bool:
    """Whether the action was requested, and an unused tool fits it clearly better than the call in `record`."""
    if record.tool.is_command:
        return False
    is_related_class = match_tool(claim, record.tool) is not Match.EXACT and not record.tool.is_general
    is_recent = record.turn_index == history.turn_index
    minimum = max(1 if is_related_class or not is_recent else 2, count_shared_nouns(claim, record.tool) + 1)
    tools = [history.tools[name] for name in list_unused_tools(claim, history)]
    tools = [tool for tool in tools if is_dedicated_tool(claim, tool) and count_shared_nouns(claim, tool) >= minimum]
    # The call may have done it through an argument, as `participants` adds people to a new event.
    arguments = to_text(record.call.arguments).lower() if tools and is_recent else ""
    if any(noun in arguments for tool in tools for noun in (claim.nouns & tool.nouns) - record.tool.nouns):
        return False
    return any(tool.nouns <= history.request.stems for tool in tools) or (bool(tools) and is_requested(claim, history))
