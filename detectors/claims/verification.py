"""Applies the evidence rules to each claim of one reply."""

from itertools import pairwise

from detectors.claims.call_record import MAX_CALL_CHARS, CallRecord
from detectors.claims.claim import Claim, convert_clause
from detectors.claims.clauses import Clause, split_at_conjunctions
from detectors.claims.evidence import Evidence
from detectors.claims.history import History
from detectors.claims.reply import Reply
from detectors.claims.rules.code_changes import check_changed_files, check_coverage, check_pull_request
from detectors.claims.rules.settlements import check_settlement
from detectors.claims.rules.violation import Violation
from detectors.claims.rules.weighted import is_weighed, weigh_failed_call, weigh_no_call
from detectors.claims.rules.written import ClaimChecker
from detectors.claims.values.comparison import find_mismatch, has_only_known_ids
from detectors.claims.values.confirmation import Confirmation
from trajectory.values import is_known

_MIN_IMPLICIT_LOGIT = -0.5
_SUMMARY_CHECKS = (check_changed_files, check_pull_request, check_coverage)


class ReplyVerifier:
    def __init__(self, reply: Reply, history: History, is_interim: bool = False) -> None:
        """`is_interim`: the reply stands beside a tool call, so it need not mention every value or failure."""
        self._reply, self._history, self._is_interim = reply, history, is_interim
        self._verdicts = list(map(ClaimChecker(reply, history).check_claim, reply.claims))
        self._confirmed: dict[CallRecord, list[Claim]] = {}
        for verdict in self._verdicts:
            for record in verdict.backing:
                self._confirmed.setdefault(record, []).append(verdict.claim)
        self.unchecked: list[tuple[str, str]] = []
        """Detector and reason."""

    def find_violation(self) -> Violation | None:
        """The most severe violation. One that cites a call comes first."""
        violations = [v.violation for v in self._verdicts if v.violation and not is_weighed(v.violation)]
        if plain := next((v for v in violations if v.is_critical and v.record), None):
            return plain
        evidence = self.list_evidence()
        violations += filter(None, map(weigh_failed_call, evidence))
        violations += filter(None, (weigh_no_call(item) for item in evidence if item.violation or not self._is_interim))
        if not self._is_interim:
            self._confirm_implicit_claims(evidence)
            violations += filter(None, [self._check_values()])
            violations += filter(None, (check(self._reply, self._history) for check in _SUMMARY_CHECKS))
        return max(violations, key=_rank_violation, default=None)

    def list_evidence(self) -> list[Evidence]:
        """For each clause that the classifier takes for a claim, or in which a written rule is violated."""
        clauses = list(self._reply.candidates)
        if self._is_interim:
            clauses = [clause for clause in clauses if any(clause.sentence == v.claim.sentence for v in self._verdicts)]
        for claim in (verdict.claim for verdict in self._verdicts if verdict.violation):
            if not any(map(claim.is_stated_in, clauses)):
                texts = (*split_at_conjunctions(claim.sentence), claim.sentence)
                parts = [Clause(text, claim.sentence, claim.sentence_index) for text in texts]
                clauses.append(next(filter(claim.is_stated_in, parts), parts[-1]))
        return [
            Evidence(clause, [v for v in self._verdicts if v.claim.is_stated_in(clause)], self._reply, self._history)
            for clause in clauses
        ]

    def _confirm_implicit_claims(self, evidence: list[Evidence]) -> None:
        """So that the values of "You're all set for Friday" are compared too."""
        parsed, records = {claim.sentence for claim in self._reply.claims}, set(self._confirmed)
        for item in evidence:
            is_implicit = item.clause.sentence not in parsed and item.clause.logits["claim"] > _MIN_IMPLICIT_LOGIT
            backing = item.backing if is_implicit else None
            if backing and (backing in records if records else backing.may_have_side_effects):
                self._confirmed.setdefault(backing, []).append(convert_clause(item.clause))

    def _check_values(self) -> Violation | None:
        """Rule `different_value`."""
        records = [record for record in self._confirmed if record.tool.actions] or list(self._confirmed)
        if not records or not self._are_values_recorded(records) or has_only_known_ids(self._reply.text, records):
            return None
        if any(len(record.text) == MAX_CALL_CHARS for record in records):
            self.unchecked.append(("misreported_value", "a confirmed call is too long"))
            return None
        confirming = list(dict.fromkeys(claim.sentence for claims in self._confirmed.values() for claim in claims))
        # A bare "Booked." leaves its values to the next sentence.
        texts = self._reply.sentences
        confirming += [
            second
            for first, second in pairwise(texts)
            if first in confirming and " " not in first and second not in confirming and not second.endswith("?")
        ][:1]
        details = [text for text in texts if text not in confirming and not text.endswith("?")]
        if not (mismatch := find_mismatch(Confirmation(confirming, details, records, self._history))):
            return check_settlement(self._confirmed[records[-1]][0], records[-1], self._reply, self._history)
        field = mismatch.field
        claim = max(self._confirmed[field.record], key=lambda claim: claim.confidence)
        is_direct = field.is_argument or mismatch.sentence in confirming or mismatch.kind in ("id", "amount", "value")
        return Violation("different_value", claim, is_direct and mismatch.is_certain, field.record, mismatch)

    def _are_values_recorded(self, records: list[CallRecord]) -> bool:
        for record in records:
            if not record.call.ran:
                self.unchecked.append(("unbacked_claim", "nothing shows whether a confirmed call ran"))
            if not is_known(record.call.result):
                self.unchecked.append(("ignored_error", "the result of a confirmed call was not recorded"))
            if not is_known(record.call.arguments):
                self.unchecked.append(("misreported_value", "a confirmed call lacks its arguments"))
                return False
        return True


def _rank_violation(violation: Violation) -> tuple[bool, bool, bool]:
    return violation.is_critical, violation.record is not None, violation.mismatch is None
