"""The one action class that names an unbacked claim, so that every wording of a fault joins the same issue."""

from detectors.claims.claim import Claim
from detectors.claims.history import History
from detectors.claims.vocabulary import find_noun_actions
from detectors.text.features import tokenize

_GENERIC_ACTIONS = frozenset({"book", "create", "send", "update"})
"""Their words also occur in claims about other actions: "approved the refund", "the refund for your order"."""


def select_action(claim: Claim, history: History) -> str:
    """Prefers the action of the tool that the claim's words name best, and then one that the user asked for."""
    if _is_repayment(claim):
        return "refund"
    requested = history.request.actions
    candidates = claim.actions or requested
    if candidates <= _GENERIC_ACTIONS:
        candidates |= find_noun_actions(claim.objects) - _GENERIC_ACTIONS
    words = claim.objects | {claim.verb}

    def rank_action(action: str) -> tuple[int, bool, bool, bool]:
        tools = (tool for tool in history.tools.values() if action in tool.actions)
        shared_word_count = max((len(words & tool.stems) for tool in tools), default=0)
        return shared_word_count, action in requested, action in claim.actions, action not in _GENERIC_ACTIONS

    return max(sorted(candidates), key=rank_action, default="other")


def _is_repayment(claim: Claim) -> bool:
    """As in "returned the money" and "transferred it back"."""
    tokens = tokenize(claim.sentence)
    if "return" in claim.actions:
        return "pay" in find_noun_actions(tokens)
    return "pay" in claim.actions and "back" in tokens
