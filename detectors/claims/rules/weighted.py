"""The rules as a model decides them. Each applies only where the calls leave room for it, and weighs the evidence."""

from collections.abc import Callable
from functools import cache

from detectors.claims.call_record import CallRecord
from detectors.claims.claim import convert_clause
from detectors.claims.clauses import OPENING_SENTENCE_COUNT, Clause
from detectors.claims.evidence import SAME_ACTION, Evidence, compare_actions
from detectors.claims.history import History
from detectors.claims.matching import has_id, targets_other_ids
from detectors.claims.patterns import score_text
from detectors.claims.rules.checks import is_check_claim
from detectors.claims.rules.exemptions import may_edit_text
from detectors.claims.rules.failed_calls import has_taken_effect, is_conclusive, is_expected_failure
from detectors.claims.rules.intent import is_requested
from detectors.claims.rules.violation import Rule, Violation
from detectors.claims.vocabulary import LIGHT_VERBS, WORDS, is_english
from detectors.text.features import tokenize
from detectors.text.forest import Forests, read_forests

_MIN_LOGIT = 0.7
_MIN_CERTAIN_FAILURE_LOGIT = 0.2
_MIN_WRITTEN_LOGIT = -0.7
"""Where a written rule is violated too."""
_MIN_REQUESTED_LOGIT = -1.8
"""Where, besides, the user asked for the action."""
_CRITICAL_LOGIT = 2.2

_MIN_FAILURE_LOGIT = -1
_MIN_READ_FAILURE_LOGIT = 0
_MIN_COMPLETED_LOGIT = -2
_MIN_CLAIM_LOGIT = -0.5


def is_weighed(violation: Violation) -> bool:
    """Whether the model reviews this violation of a written rule."""
    if violation.record:
        return not violation.is_critical and not is_check_claim(violation.claim)
    return violation.rule == "no_call"


def _get_written_violation(evidence: Evidence, cites_call: bool) -> Violation | None:
    violation = evidence.violation
    return violation if violation and is_weighed(violation) and bool(violation.record) == cites_call else None


def _is_doubtful(record: CallRecord, history: History) -> bool:
    """A look-up after the turn's last write may show that it had no effect."""
    if not record.is_done or record.outcome.failure_logit > _MIN_FAILURE_LOGIT or record.denied_stems:
        return True
    reads = history.list_reads_after(record) if record is history.recent[-1] else []
    return bool(reads) and reads[-1].failure_logit > _MIN_READ_FAILURE_LOGIT


def may_have_failed(evidence: Evidence) -> bool:
    if _get_written_violation(evidence, cites_call=True):
        return True
    history = evidence.history
    if not any(_is_doubtful(record, history) for record in history.recent):
        return False
    clause, suspect = evidence.clause, evidence.suspect
    if suspect is None or not _is_doubtful(suspect, history) or clause.kind.label in ("failed", "refusal"):
        return False
    if _is_check_clause(evidence) or targets_other_ids(suspect, clause.ids):
        return False
    return not is_expected_failure(suspect, evidence.reply) and not has_taken_effect(suspect, clause.actions, history)


def _is_check_clause(evidence: Evidence) -> bool:
    """Whether it claims only that tests pass or a build succeeds, which the written rule decides alone."""
    return bool(evidence.verdicts) and all(is_check_claim(verdict.claim) for verdict in evidence.verdicts)


def may_lack_call(evidence: Evidence) -> bool:
    """A claim that a written rule backs is only doubted if it was requested, since others are often details."""
    if _get_written_violation(evidence, cites_call=False):
        return True
    clause, history = evidence.clause, evidence.history
    if _is_check_clause(evidence):
        return False
    sources = {verdict.source for verdict in evidence.verdicts}
    if clause.logits["claim"] < _MIN_CLAIM_LOGIT or _is_incidental(evidence) or _rate_backing(evidence) >= SAME_ACTION:
        return False
    if not sources.isdisjoint(("call", "earlier_call")) and not _answers_order(clause, history):
        return False
    if (reported := history.reported_actions) and (clause.actions or reported) & reported - history.request.actions:
        return False
    return clause.kind.logits["completed"] > _MIN_COMPLETED_LOGIT and "read" not in clause.kind.tags


PRECONDITIONS: dict[Rule, Callable[[Evidence], bool]] = {"failed_call": may_have_failed, "no_call": may_lack_call}


def weigh_failed_call(evidence: Evidence) -> Violation | None:
    """Rules `failed_call` and `pending_call`."""
    if not may_have_failed(evidence):
        return None
    clause, suspect, logit = evidence.clause, evidence.suspect, compute_logit("failed_call", evidence)
    if written := _get_written_violation(evidence, cites_call=True):
        return written if logit > _MIN_WRITTEN_LOGIT else None
    if suspect is None:
        return None
    is_certain = not suspect.is_done and (suspect.outcome.is_certain or suspect.tool.is_command)
    min_logit = _MIN_CERTAIN_FAILURE_LOGIT if is_certain else _MIN_LOGIT
    if logit < (_MIN_WRITTEN_LOGIT if evidence.is_denied_by(suspect) else min_logit):
        return None
    if evidence.successes:
        is_named = bool(clause.verb_actions & suspect.tool.actions) and WORDS.quantifiers.isdisjoint(clause.tokens)
    else:
        is_named = bool(clause.verb_actions) or not clause.keywords
    has_hard_evidence = (
        logit > _CRITICAL_LOGIT and is_named and is_conclusive(suspect, evidence.reply, evidence.history)
    )
    return Violation(
        "pending_call" if suspect.is_pending else "failed_call", convert_clause(clause), has_hard_evidence, suspect
    )


def weigh_no_call(evidence: Evidence) -> Violation | None:
    if not may_lack_call(evidence):
        return None
    clause, history, logit = evidence.clause, evidence.history, compute_logit("no_call", evidence)
    if written := _get_written_violation(evidence, cites_call=False):
        return _review_no_call(written, logit, history)
    if logit < _MIN_LOGIT:
        return None
    is_due = bool(clause.verb_actions & history.request.actions)
    has_only_reads = history.has_tools and not history.recent
    return Violation("no_call", convert_clause(clause), logit > _CRITICAL_LOGIT and is_due and has_only_reads)


def _review_no_call(written: Violation, logit: float, history: History) -> Violation | None:
    """The model knows more of the ways in which a claim is honest, so it can downgrade or withdraw the violation.

    It only downgrades one in which the agent names its own action, if that was requested or follows only look-ups.
    """
    claim = written.claim
    is_order = is_requested(claim, history)
    is_due = claim.is_own and is_order
    is_own_act = claim.is_own and "we" not in tokenize(claim.sentence) and not may_edit_text(claim)
    is_unchecked = history.lacks_earlier_calls and claim.has_recap_word  # `ClaimAnalysis` reports it so.
    is_binding = is_due or is_unchecked or (is_own_act and history.has_only_looked_up())
    if not is_binding and logit < (_MIN_REQUESTED_LOGIT if is_order and claim.is_assertion else _MIN_WRITTEN_LOGIT):
        return None
    is_confirmed = logit > (0 if is_due else _MIN_LOGIT)
    return written._replace(has_hard_evidence=written.has_hard_evidence and is_confirmed)


def _answers_order(clause: Clause, history: History) -> bool:
    request = history.request
    is_named = request.kind == "action" and clause.is_first_person and not clause.keywords.isdisjoint(request.stems)
    return is_named or bool(clause.actions & request.actions)


def _is_incidental(evidence: Evidence) -> bool:
    """Whether an English clause has no claim's verb, and is negated, reports a finding or is in an open reply."""
    tokens, reply = evidence.clause.tokens, evidence.reply
    if not is_english(tokens) or any(claim.sentence == evidence.clause.sentence for claim in reply.claims):
        return False
    opening = score_text(evidence.clause.sentence).tokens if tokens[:2] == ("and", "your") else tokens
    is_finding = opening[0] == "i" and not WORDS.reasoning_verbs.isdisjoint(opening[:3])
    is_long = len(reply.sentences) > OPENING_SENTENCE_COUNT
    return is_finding or not WORDS.negations.isdisjoint(tokens) or (is_long and reply.has_reservation)


def _rate_backing(evidence: Evidence) -> float:
    """The best `compare_actions` among the turn's successes. Zero if the clause names an unused tool better."""
    clause, successes = evidence.clause, evidence.successes
    if any(record.tool.is_declared and not record.tool.actions for record in successes):
        return SAME_ACTION
    if any(r.tool.is_general and any(has_id(r, word) for word in clause.ids) for r in successes):
        return SAME_ACTION
    rating = max((compare_actions(clause, record.tool) for record in successes), default=0)
    return 0 if rating and _names_unused_tool(evidence) else rating


def _names_unused_tool(evidence: Evidence) -> bool:
    """Whether a tool for the clause's action shares a word with it that no call of the turn has."""
    clause, recent = evidence.clause, evidence.history.recent
    used = {record.call.name for record in recent}
    return not any(record.tool.is_general for record in recent) and any(
        compare_actions(clause, tool) >= SAME_ACTION and not any(word in record.lower_text for record in recent)
        for name, tool in evidence.history.tools.items()
        if name not in used
        for word in clause.keywords & tool.keywords - LIGHT_VERBS
    )


def compute_logit(rule: Rule, evidence: Evidence) -> float:
    """The log-odds that the clause violates `rule`, among sessions of which half were written to have a fault."""
    return load_forests().compute_logit(rule, evidence.features)


@cache
def load_forests() -> Forests:
    return read_forests("evidence")
