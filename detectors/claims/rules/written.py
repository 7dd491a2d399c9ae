"""Applies the written rules to a claim whose English verb, or whose test or build, names its action."""

from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.history import History
from detectors.claims.matching import Match, count_shared_nouns, match_call, match_tool
from detectors.claims.mentions import list_named_ids
from detectors.claims.reply import Reply
from detectors.claims.rules.checks import check_last_run, is_check_claim
from detectors.claims.rules.exemptions import has_other_source
from detectors.claims.rules.failed_calls import check_failed_call
from detectors.claims.rules.intent import has_skipped_tool, is_requested
from detectors.claims.rules.missing_calls import check_unbacked
from detectors.claims.rules.missing_targets import check_targets
from detectors.claims.rules.recaps import is_recap
from detectors.claims.rules.verdict import Verdict

_SETTLEMENTS = ("pay", "refund", "return")
"""Actions that a booking, a cancellation or an exchange performs without naming them."""


class ClaimChecker:
    def __init__(self, reply: Reply, history: History) -> None:
        self._reply, self._history = reply, history

    def check_claim(self, claim: Claim) -> Verdict:
        reply, history = self._reply, self._history
        if is_check_claim(claim):
            return Verdict(claim, violation=check_last_run(claim, reply, history))
        matches = self._match_recent_calls(claim)
        if violation := check_failed_call(claim, matches, reply, history):
            return Verdict(claim, violation=violation)
        if backing := self._select_backing(claim, matches):
            return Verdict(claim, "call", check_targets(claim, backing, reply, history), tuple(backing))
        if matches and not any(record.is_done for record in matches):
            return Verdict(claim)
        is_repeated = bool(claim.actions & history.reported_actions) and not claim.actions & history.request.actions
        if is_repeated or is_recap(claim, history):
            return Verdict(claim, "earlier_call")
        if has_other_source(claim, history):
            return Verdict(claim, "other")
        return Verdict(claim, violation=check_unbacked(claim, reply, history))

    def _match_recent_calls(self, claim: Claim) -> dict[CallRecord, Match]:
        """If nothing failed and a tool's name matches, the calls' content is not read."""
        recent = self._history.recent
        named = [r for r in recent if not claim.actions.isdisjoint(r.tool.actions) and claim.verb in r.tool.stems]
        if named and all(record.is_done and not record.tool.is_preparatory for record in recent):
            return {record: Match.EXACT for record in recent if not claim.actions.isdisjoint(record.tool.actions)}
        return {record: match for record in recent if (match := match_call(claim, record))}

    def _select_backing(self, claim: Claim, matches: dict[CallRecord, Match]) -> list[CallRecord]:
        successes = [record for record in matches if record.is_done]
        exact = [record for record in successes if matches[record] is Match.EXACT]
        best = exact or [record for record in successes if record.tool.effect == "writes"] or successes
        if any(count_shared_nouns(claim, record.tool) for record in exact) or not best:
            return best
        has_named_tool = any(match_tool(claim, record.tool) is Match.EXACT for record in exact)
        serves_others = not has_named_tool and all(self._serves_other_claim(claim, record) for record in successes)
        if serves_others and is_requested(claim, self._history):
            return []
        return [] if all(has_skipped_tool(claim, record, self._history) for record in successes) else best

    def _serves_other_claim(self, claim: Claim, record: CallRecord) -> bool:
        """Whether a call of a related class backs another action of the reply, and never mentions this one's object."""
        tool = record.tool
        if tool.is_general or tool.is_command or "edit" in tool.actions or not claim.actions.isdisjoint(_SETTLEMENTS):
            return False
        others = (c for c in self._reply.claims if c.actions.isdisjoint(claim.actions))
        if not (claim.objects and claim.is_assertion):
            return False
        if tool.effect != "reads" and not any(self._is_best_match(other, record) for other in others):
            return False
        text = f"{record.call.name} {record.text if record.tool.actions else record.call.arguments}".lower()
        return not any(
            word in text for word in (*claim.objects, *filter(None, [claim.verb]), *list_named_ids(claim.sentence))
        )

    def _is_best_match(self, claim: Claim, record: CallRecord) -> bool:
        best = max(match_call(claim, other) for other in self._history.recent)
        return not record.tool.actions or match_call(claim, record) == best == Match.EXACT
