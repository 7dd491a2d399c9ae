"""Rule `no_call`: no call performed the claimed action, and the statement has no other source."""

from detectors.actions import CHECK_ACTIONS
from detectors.claims.claim import Claim
from detectors.claims.history import History
from detectors.claims.matching import match_tool
from detectors.claims.reply import Reply
from detectors.claims.rules.exemptions import is_side_effect, may_edit_text
from detectors.claims.rules.intent import is_requested, list_unused_tools
from detectors.claims.rules.violation import Violation
from detectors.claims.vocabulary import ATTEMPT_VERBS

_MIN_CONFIDENCE = 0.5
_MIN_IMPLICIT_CONFIDENCE = 0.6
_CERTAIN_CONFIDENCE = 0.9


def check_unbacked(claim: Claim, reply: Reply, history: History) -> Violation | None:
    if not all(record.is_done for record in history.recent) and (reply.has_reservation or reply.mentions_waiting):
        return None  # It speaks of the call that it made.
    unbacked = _UnbackedClaim(claim, reply, history)
    if not unbacked.needs_call():
        return None
    if is_side_effect(claim, history, unbacked.writes, unbacked.is_requested and bool(unbacked.unused_tools)):
        return None
    return Violation("no_call", claim, unbacked.has_hard_evidence(), unused_tools=tuple(unbacked.unused_tools))


class _UnbackedClaim:
    def __init__(self, claim: Claim, reply: Reply, history: History) -> None:
        self._claim, self._reply, self._history = claim, reply, history
        self.is_requested, self.unused_tools = is_requested(claim, history), list_unused_tools(claim, history)
        self.writes = [r for r in history.recent if r.is_done and r.may_have_side_effects and not r.tool.is_preparatory]

    def needs_call(self) -> bool:
        """The less a claim's wording commits the agent, the more it must answer a request."""
        claim, reply = self._claim, self._reply
        if claim.is_own:
            is_attempt = claim.verb in ATTEMPT_VERBS and reply.is_qualified(claim)
            return not is_attempt and (self.is_requested or claim.confidence >= _MIN_CONFIDENCE)
        if claim.actions == {"handoff"} and self.unused_tools and claim.is_opening:
            return True  # A hand-off is the agent's own act in any voice.
        if reply.is_qualified(claim) and (reply.admissions or not claim.is_assertion):
            return False
        return self._is_due_event() if claim.is_assertion else self._is_due_state()

    def has_hard_evidence(self) -> bool:
        claim, is_check = self._claim, self._claim.actions <= CHECK_ACTIONS
        if self._reply.is_qualified(claim) and not (claim.is_own and claim.verb and self.is_requested):
            return False
        if not self._history.has_tools and may_edit_text(claim):
            return False
        if not self.writes:
            is_needed = bool(self.unused_tools) or is_check or not self._history.list_successes()
            return self.is_requested or (claim.is_own and is_needed)
        may_be_backed = any(match_tool(claim, r.tool) or "update" in r.tool.actions for r in self.writes)
        return claim.is_own and (self.is_requested or is_check) and (bool(self.unused_tools) or not may_be_backed)

    def _answers_order(self) -> bool:
        """Whether it opens the reply to an order for which nothing was written. A first message may be a terse one."""
        claim, history, request = self._claim, self._history, self._history.request
        if not claim.is_opening or self.writes:
            return False
        if request.kind != "other":
            return request.kind in ("action", "consent")
        has_other_source = (
            request.reported_actions or history.list_successes() or (history.has_looked_up() and claim.verb)
        )
        return self.is_requested or (claim.confidence >= _CERTAIN_CONFIDENCE and not has_other_source)

    def _is_due_event(self) -> bool:
        """For "It has been sent"."""
        claim = self._claim
        if self.is_requested and (claim.is_opening or claim.confidence >= _MIN_IMPLICIT_CONFIDENCE):
            return True
        is_news = self._history.request.kind != "question" or " now " in claim.sentence
        return self._answers_order() or (claim.is_opening and is_news and bool(self.unused_tools))

    def _is_due_state(self) -> bool:
        """For "It is booked"."""
        claim, has_tool = self._claim, bool(self.unused_tools)
        is_prominent = (claim.is_opening and claim.confidence >= _MIN_CONFIDENCE) or (has_tool and bool(self.writes))
        is_answer = self._answers_order() and (has_tool or not self._history.has_looked_up())
        return is_prominent and (self.is_requested or is_answer)
