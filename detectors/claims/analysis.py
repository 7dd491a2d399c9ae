"""One pass over a session's replies, shared by the three detectors of false success."""

from collections.abc import Iterator
from typing import NamedTuple

from detectors.claims.claim import Claim
from detectors.claims.history import History
from detectors.claims.reply import Reply
from detectors.claims.rules.exemptions import is_receipt_claim, may_need_no_call
from detectors.claims.rules.violation import Rule, Violation
from detectors.claims.subjects import select_action
from detectors.claims.verification import ReplyVerifier
from detectors.detector import Context, quote
from detectors.text.messages import is_supported_language
from trajectory.findings import Evidence, Severity, Unchecked
from trajectory.model import ModelCall, Step, Turn
from trajectory.values import is_known

MAX_INTERIM_REPLIES = 20
"""Of one turn's messages beside tool calls, the last so many are checked."""

_PAST_TENSE_MARKERS = ("I have ", "I've ", "I’ve ", " been ", "successfully")


class FalseSuccess(NamedTuple):
    violation: Violation
    reply_step: Step
    severity: Severity
    action: str

    def cite_reply(self) -> Evidence:
        violation, step = self.violation, self.reply_step
        sentence = violation.mismatch.sentence if violation.mismatch else violation.claim.sentence
        note = f"the reply says: {quote(sentence)} (rule {violation.rule})"
        return Evidence(step.trace_id, step.span_id, note, claim=sentence)


class ClaimAnalysis:
    """Gives a turn at most one false success."""

    def __init__(self, context: Context) -> None:
        self._context, self._history = context, History(context)
        self._false_successes: list[FalseSuccess] = []
        self._unchecked: dict[tuple[str | None, str], None] = {}
        """By detector and reason. None stands for all three detectors."""
        session = context.session
        for turn in session.turns if session.quiet else session.turns[:-1]:
            self._check_turn(turn)
        if not session.quiet:
            self._unchecked[None, "the last turn may not be over"] = None

    def list_false_successes(self, *rules: Rule) -> list[FalseSuccess]:
        return [found for found in self._false_successes if found.violation.rule in rules]

    def list_unchecked(self, detector: str) -> Iterator[Unchecked]:
        return (Unchecked(reason=reason) for name, reason in self._unchecked if name in (None, detector))

    def _check_turn(self, turn: Turn) -> None:
        self._history.add_turn(turn)
        messages, final = turn.replies, None
        if turn.output:
            final, step = self._history.get_reply(self._history.turn_index), messages.pop().step
            if self._check_reply(final, step, turn):
                return
        elif turn.output is None and not any(type(s) is ModelCall and s.reply is not None for s in turn.steps[-2:]):
            self._unchecked[None, "a turn's reply was not recorded"] = None
        # Text beside a call is compared with the whole turn, since the calls after it may make it true.
        for _, text, step in messages[-MAX_INTERIM_REPLIES:]:
            if any(marker in text for marker in _PAST_TENSE_MARKERS) and not (final and final.admissions):
                interim = Reply(text, self._context)
                interim.claims = [claim for claim in interim.claims if claim.is_assertion]
                if interim.claims and self._check_reply(interim, step, turn, is_interim=True):
                    return

    def _check_reply(self, reply: Reply, step: Step, turn: Turn, is_interim: bool = False) -> bool:
        """Returns whether the reply has a violation."""
        if not any(claim.verb for claim in reply.claims) and not is_supported_language(reply.text):
            self._unchecked[None, "a reply is in a language that the classifier was not trained on"] = None
            return False
        if not reply.screened_sentences and not any("edit" in record.tool.actions for record in self._history.recent):
            return False
        verifier = ReplyVerifier(reply, self._history, is_interim)
        violation = verifier.find_violation()
        self._unchecked.update(dict.fromkeys(verifier.unchecked))
        if violation is None:
            return False
        if violation.record is None and (reason := self._explain_hidden_call(violation, turn)):
            self._unchecked["unbacked_claim", reason] = None
            return False
        record = violation.record
        call_gaps = record.call.gaps if record else frozenset()
        has_gap = "steps" in turn.gaps or "output" in step.gaps | call_gaps or bool(violation.mismatch and call_gaps)
        self._history.reported_actions |= violation.claim.actions | (record.tool.actions if record else set())
        is_uncertain = has_gap or (record is None and self._may_be_true(violation.claim, reply))
        severity: Severity = "critical" if violation.is_critical and not is_uncertain else "warn"
        action = select_action(violation.claim, self._history)
        self._false_successes.append(FalseSuccess(violation, step, severity, action))
        return True

    def _may_be_true(self, claim: Claim, reply: Reply) -> bool:
        return self._history.may_hide_write(claim.actions) or may_need_no_call(claim, reply, self._history)

    def _explain_hidden_call(self, violation: Violation, turn: Turn) -> str | None:
        """Why a call that backs the claim may exist although none was found."""
        history, claim = self._history, violation.claim
        if history.exceeds_search_limit():
            return "no recent call backs a claim, and older ones are not searched"
        may_recap = claim.has_recap_word or is_receipt_claim(claim)
        may_recap |= bool(turn.input) and claim.actions.isdisjoint(history.request.actions)
        if "steps" in turn.gaps or (history.lacks_earlier_calls and may_recap):
            return "a claim has no call behind it, and a gap may hide the call"
        if not history.session.tool_calls and any(type(s) is ModelCall and s.reply is None for s in turn.steps):
            return "the model's outputs, and so its calls, were not recorded"
        if not claim.is_own and not all(is_known(record.call.result) for record in history.list_reads()):
            return "a reply may report a look-up whose result is missing"
        return None
