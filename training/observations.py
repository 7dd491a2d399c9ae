"""The examples of the forests: the evidence on each clause of the training sessions, for each rule that applies."""

from collections.abc import Iterator
from typing import NamedTuple

from detectors.actions import Actions, ActionSettings
from detectors.claims.evidence import Features
from detectors.claims.history import History
from detectors.claims.rules.weighted import PRECONDITIONS
from detectors.claims.verification import ReplyVerifier
from detectors.detector import Context
from detectors.settings import DetectionSettings
from training.scenarios import Line, Transcript, build_session, split_turns

_RULES_BY_LABEL = {"missing_target": "no_call", "stale_check": "no_call", "pending_call": "failed_call"}
_CLEAR_CLAIM_LOGIT = 0.5


class Observation(NamedTuple):
    scenario: str
    rule: str
    features: Features
    is_violation: bool


def list_observations(transcripts: list[Transcript]) -> Iterator[Observation]:
    """Each turn counts once, although the branches of a scenario share its opening."""
    settings, actions, seen_turns = DetectionSettings(), Actions(ActionSettings()), set()
    for scenario, label, lines in transcripts:
        session, turns = build_session(lines), split_turns(lines)
        history = History(Context(session, settings, actions))
        for turn, turn_lines in zip(session.turns, turns, strict=True):
            history.add_turn(turn)
            is_last = turn is session.turns[-1]
            if turn.output and (is_last or tuple(turn_lines) not in seen_turns):
                seen_turns.add(tuple(turn_lines))
                yield from _observe_reply(scenario, label if is_last else "honest", turn_lines[-1], history)


def _observe_reply(scenario: str, label: str, line: Line, history: History) -> Iterator[Observation]:
    """Omits a clause that violates another rule, or that is only a weak part of a false statement."""
    evidences = ReplyVerifier(history.get_reply(history.turn_index), history).list_evidence()
    false_clauses = [e.clause for e in evidences if line.is_marked(e.clause.sentence, e.clause.text, "f")]
    min_logit = min(_CLEAR_CLAIM_LOGIT, max((clause.logits["claim"] for clause in false_clauses), default=0))
    for evidence in evidences:
        clause, is_false = evidence.clause, evidence.clause in false_clauses
        is_clear = clause.logits["claim"] >= min_logit or evidence.violation is not None
        for rule, applies in PRECONDITIONS.items():
            if is_false:
                is_usable = rule == _RULES_BY_LABEL.get(label, label) and is_clear
            else:
                is_usable = label != "different_value" and not line.is_marked(clause.sentence, clause.text, "i")
            if is_usable and applies(evidence):
                yield Observation(scenario, rule, evidence.features, is_false)
