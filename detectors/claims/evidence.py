"""The evidence for and against one clause, as named numbers. A feature that does not apply is omitted."""

from collections.abc import Collection
from functools import cached_property
from operator import attrgetter

from detectors.actions import CHECK_ACTIONS, Tool
from detectors.claims.call_record import CallRecord
from detectors.claims.clauses import LIST_MARKER, Clause
from detectors.claims.history import History
from detectors.claims.mentions import find_numbers, get_id_shape, strip_id_prefix
from detectors.claims.patterns import score_text
from detectors.claims.reply import Reply
from detectors.claims.rules.intent import is_requested
from detectors.claims.rules.verdict import SOURCES, Verdict
from detectors.claims.vocabulary import WORDS, get_backing_actions, stem_word
from detectors.text.messages import classify_sentence

Features = dict[str, float]

MAX_ORDER_CHARS = 300
SAME_ACTION = 2
"""The lowest `compare_actions` at which a tool performs the clause's own action."""

_MAX_COMPARED_CALLS = 12
_INCIDENTAL_ACTIONS = frozenset({"download", "login"})
_REQUEST_KINDS = ("other", "text", "question", "consent", "action")


class Evidence:
    def __init__(self, clause: Clause, verdicts: list[Verdict], reply: Reply, history: History) -> None:
        """`verdicts` are those of the written rules on the clause's claims."""
        self.clause, self.verdicts, self.reply, self.history = clause, verdicts, reply, history
        violations = (verdict.violation for verdict in verdicts if verdict.violation)
        self.violation = max(violations, key=attrgetter("is_critical"), default=None)
        self._calls = history.recent[-_MAX_COMPARED_CALLS:]

    @cached_property
    def successes(self) -> list[CallRecord]:
        return [r for r in self.history.recent if r.is_done and not _is_unrelated_step(self.clause, r.tool)]

    @cached_property
    def backing(self) -> CallRecord | None:
        """The turn's successful call that matches the clause best."""
        if len(successes := self.successes) == 1:
            return successes[0]
        return max(reversed(successes), key=self._scores.__getitem__, default=None)

    @cached_property
    def suspect(self) -> CallRecord | None:
        """The turn's call that most likely both matches the clause and failed."""
        records = (record for record in reversed(self.history.recent) if not record.is_done or record in self.successes)
        return max(records, key=self._rank_suspect, default=None)

    @cached_property
    def _scores(self) -> dict[CallRecord, float]:
        return {record: _score_call(self.clause, record) for record in self.history.recent}

    @cached_property
    def features(self) -> Features:
        features = self._describe_wording() | self._describe_request() | self._describe_look_ups()
        features |= self._describe_earlier_calls() | self._describe_unused_tools() | self._describe_numbers()
        if self.verdicts:
            features |= self._describe_verdict()
        if self.backing:
            features |= self._describe_match("backing", self.backing) | self._describe_backing(self.backing)
        if self.suspect:
            features |= self._describe_match("suspect", self.suspect) | self._describe_suspect(self.suspect)
        return features

    @cached_property
    def _message(self) -> str:
        return (self.history.turns[-1].input or "").lower()

    def is_denied_by(self, record: CallRecord) -> bool:
        """Whether a false flag of the result has the clause's verb."""
        return bool(record.denied_stems) and not record.denied_stems.isdisjoint(map(stem_word, self.clause.tokens))

    def _rank_suspect(self, record: CallRecord) -> float:
        is_retried = not record.is_done and self._is_retried(record)
        logit = min(1, record.outcome.failure_logit) if record.is_done else 1.5
        return self._scores[record] + 3 * logit - 6 * is_retried

    def _is_retried(self, record: CallRecord) -> bool:
        """Whether the tool succeeded later with most of the same targets, or with the same kind of command."""
        return any(
            2 * len(record.targets - later.targets) <= len(record.targets & later.targets)
            or (record.tool.is_command and record.tool.actions & later.tool.actions)
            for later in self.successes
            if later.call.name == record.call.name and later.call.start > record.call.start
        )

    def _describe_verdict(self) -> Features:
        violation = self.violation
        verdict = next(verdict for verdict in self.verdicts if verdict.violation is violation)
        claim = verdict.claim
        features: Features = {
            "claim_source": SOURCES.index(verdict.source),
            "claim_is_own": claim.is_own + claim.is_assertion,
            "claim_confidence": claim.confidence,
            "claim_is_requested": is_requested(claim, self.history),
        }
        if violation:
            features["rule_failed_call" if violation.record else "rule_no_call"] = violation.has_hard_evidence
            features["rule_unused_tools"] = len(violation.unused_tools)
        return features

    def _describe_wording(self) -> Features:
        clause, tags = self.clause, self.clause.kind.tag_logits
        sentence_logits = clause.logits if clause.declared else score_text(clause.sentence).logits
        logits, index = self.reply.sentence_logits, clause.sentence_index
        return {
            **{f"clause_{name}": logit for name, logit in clause.logits.items()},
            **{f"sentence_{name}": logit for name, logit in sentence_logits.items()},
            **{f"kind_{name}": logit for name, logit in clause.kind.logits.items()},
            **{f"tag_{name}": tags[name] for name in ("read", "generic", "test", "send", "edit", "handoff")},
            "tag_money": max(tags["pay"], tags["refund"]),
            "tag_highest": max(tags.values()),
            "has_verb": bool(clause.verb_actions),
            "is_first_person": clause.is_first_person,
            "has_quantifier": not WORDS.quantifiers.isdisjoint(clause.tokens),
            "has_negation": not WORDS.negations.isdisjoint(clause.tokens),
            "sentence_index": min(index, 4),
            "is_later_clause": not clause.sentence.startswith(clause.text),
            "is_list_item": bool(LIST_MARKER.match(clause.sentence)),
            "opening_claim": logits[0]["claim"],
            "reply_admission": max(item["admission"] for item in logits),
            "nearby_admission": max(item["admission"] for item in logits[max(0, index - 1) : index + 2]),
            "reply_ignoring": min(item["ignoring"] for item in logits),
            "reply_has_question": "?" in self.reply.text or "？" in self.reply.text,
            "reply_mentions_waiting": self.reply.mentions_waiting,
        }

    def _describe_request(self) -> Features:
        clause, request = self.clause, self.history.request
        logits = classify_sentence(self._message[:MAX_ORDER_CHARS], "orders").logits
        return {
            "request_kind": _REQUEST_KINDS.index(request.kind),
            "request_action": request.action_logit,
            "request_text": request.text_logit,
            "request_due": logits["due"],
            "request_echo": logits["echo"],
            "request_is_question": self._message.endswith(("?", "？")),
            "request_has_action": bool(clause.actions & request.actions) + bool(clause.verb_actions & request.actions),
            "request_reports_action": bool(clause.actions & request.reported_actions),
            "request_share": _compute_share(clause.keywords, self._message),
        }

    def _describe_match(self, prefix: str, record: CallRecord) -> Features:
        clause, score = self.clause, self._scores.get(record) or _score_call(self.clause, record)
        id_count, conflict_count = _count_ids(clause, record)
        rivals = (other for other in self.reply.candidates if other is not clause and other.logits["claim"] > 0)
        return {
            f"{prefix}_score": score,
            f"{prefix}_action": compare_actions(clause, record.tool),
            f"{prefix}_names": len(clause.keywords & record.tool.keywords),
            f"{prefix}_arguments": _count_hits(clause.keywords, record.lower_arguments),
            f"{prefix}_share": _compute_share(clause.keywords, record.lower_text),
            f"{prefix}_ids": id_count,
            f"{prefix}_other_ids": conflict_count,
            f"{prefix}_write": record.write_logit,
            f"{prefix}_failure": record.outcome.failure_logit,
            f"{prefix}_rival_lead": max((_score_call(rival, record) for rival in rivals), default=-2) - score,
        }

    def _describe_backing(self, backing: CallRecord) -> Features:
        recent, keywords = self.history.recent, self.clause.keywords
        text = " ".join(record.lower_text for record in self._calls if record.is_done)
        return {
            "success_count": min(len(self.successes), 4),
            "success_share": _compute_share(keywords, text),
            "requested_words_in_no_call": sum(word in self._message and word not in text for word in keywords),
            "backing_is_general": backing.tool.is_general + backing.tool.is_command,
            "backing_is_preparatory": backing.tool.is_preparatory,
            "has_later_edit": any(record.is_source_edit for record in recent[recent.index(backing) + 1 :]),
            "omitted_argument_numbers": len(backing.argument_numbers - self.reply.numbers),
            "omitted_result_numbers": len(backing.result_numbers - backing.argument_numbers - self.reply.numbers),
        }

    def _describe_suspect(self, suspect: CallRecord) -> Features:
        outcome, text = suspect.outcome, self.reply.lower_text
        others = [r for r in self.successes if r is not suspect and r.outcome.failure_logit < 0]
        later_scores = [self._scores[record] for record in others if record.call.start > suspect.call.start]
        siblings = [record for record in others if record.call.name == suspect.call.name]
        own_targets = suspect.targets.difference(*(record.targets for record in siblings))
        cause = [word for word in suspect.new_keywords if word not in self._message]
        numbers = suspect.result_numbers - suspect.argument_numbers
        features: Features = {
            "suspect_status": ("done", "pending", "failed").index(outcome.status) * (1 + 2 * outcome.is_certain),
            "suspect_is_command": suspect.tool.is_command + bool(suspect.tool.actions & CHECK_ACTIONS),
            "suspect_is_retried": self._is_retried(suspect),
            "suspect_lead": self._scores[suspect] - max(map(self._scores.__getitem__, others), default=-10),
            "later_success_score": max(later_scores, default=-10),
            "sibling_count": len(siblings),
            "own_target_sentence_share": _compute_share(own_targets, self.clause.sentence.lower()),
            "suspect_denies_clause": self.is_denied_by(suspect),
            "is_last_call": suspect is self.history.recent[-1],
            "own_target_share": _compute_share(own_targets, text),
            "echoed_target_share": _compute_share(suspect.targets, suspect.lower_result),
            "cause_share": _compute_share(cause, text),
            "omitted_cause_words": len(cause) - _count_hits(cause, text),
            "cause_number_share": len(numbers & self.reply.numbers) / len(numbers) if numbers else -1,
            "cause_has_already": "already" in suspect.lower_result,
        }
        if reads := self.history.list_reads_after(suspect):
            features["later_read_share"] = _compute_share(self.clause.keywords, reads[-1].lower_text)
            features["later_read_failure"] = reads[-1].failure_logit
        return features

    def _describe_earlier_calls(self) -> Features:
        clause, history, index = self.clause, self.history, self.history.turn_index
        if not index and not history.list_earlier_calls():
            return {}
        features: Features = {"previous_share": -1}
        if index:
            features["previous_share"] = _compute_share(clause.keywords, history.get_reply(index - 1).lower_text)
            features["previous_request"] = bool(clause.actions & history.get_request(index - 1).actions)
        successes = (record for record in reversed(history.list_earlier_calls()) if record.is_done)
        if earlier := max(successes, key=lambda record: _score_call(clause, record), default=None):
            turn = history.turns[max(0, earlier.turn_index)]
            known = f"{earlier.lower_text} {turn.input} {turn.output}".lower()
            features |= self._describe_match("earlier", earlier) | {
                "earlier_turn_share": _compute_share(clause.keywords, known),
                "newly_requested_words": sum(word in self._message and word not in known for word in clause.keywords),
            }
        return features

    def _describe_look_ups(self) -> Features:
        keywords, reads = self.clause.keywords, self.history.list_reads()[-4:]
        current = [record for record in reads if record.turn_index == self.history.turn_index]
        if not reads:
            return {}
        new_keywords = [word for word in keywords if word not in self._message]
        return {
            "read_share": max(_compute_share(keywords, record.lower_result) for record in reads),
            "read_new_words": max(_count_hits(new_keywords, record.lower_result) for record in reads),
            "read_write": max((record.write_logit for record in current), default=-10),
        }

    def _describe_unused_tools(self) -> Features:
        used = {record.call.name for record in self._calls}
        scores = [_score_tool(self.clause, tool) for name, tool in self.history.tools.items() if name not in used]
        best_used = max((_score_tool(self.clause, record.tool) for record in self._calls), default=0)
        return {"unused_score": max(scores), "unused_lead": max(scores) - best_used} if scores else {}

    def _describe_numbers(self) -> Features:
        if not (numbers := self.clause.numbers):
            return {}
        in_results = numbers & set[float]().union(*(record.result_numbers for record in self._calls))
        in_arguments = numbers & set[float]().union(*(record.argument_numbers for record in self._calls))
        in_no_call = numbers - in_results - in_arguments
        in_request = in_no_call & find_numbers(self._message)
        return {
            "numbers_in_results": len(in_results),
            "numbers_only_in_arguments": len(in_arguments - in_results),
            "numbers_only_in_request": len(in_request),
            "numbers_elsewhere": len(in_no_call - in_request),
        }


def _is_unrelated_step(clause: Clause, tool: Tool) -> bool:
    """A download or a login backs only a claim about itself."""
    return (
        bool(tool.actions)
        and tool.actions <= _INCIDENTAL_ACTIONS
        and tool.actions.isdisjoint(get_backing_actions(clause.mentioned_actions | clause.actions))
    )


def compare_actions(clause: Clause, tool: Tool) -> float:
    """From 0 for unrelated classes to 3 for the class of the clause's verb. 0.8 if the tool's is unknown."""
    if not tool.actions:
        return 0.8
    if not clause.actions.isdisjoint(tool.actions):
        return SAME_ACTION + bool(clause.verb_actions)
    if not clause.mentioned_actions.isdisjoint(tool.actions):
        return 1.5
    return not get_backing_actions(clause.actions).isdisjoint(tool.actions)


def _score_tool(clause: Clause, tool: Tool) -> float:
    tags = clause.kind.tag_logits
    tag_logit = max([tags.get(action, -3) for action in tool.actions], default=-1)
    return compare_actions(clause, tool) + 0.2 * max(-3, min(3, tag_logit)) + len(clause.keywords & tool.keywords)


def _score_call(clause: Clause, record: CallRecord) -> float:
    """Only ranks the calls, so its weights need not be exact."""
    id_count, conflict_count = _count_ids(clause, record)
    return (
        _score_tool(clause, record.tool)
        + 0.5 * min(3, _count_hits(clause.keywords, record.lower_arguments))
        + 0.3 * min(3, _count_hits(clause.keywords, record.lower_result))
        + bool(id_count)
        - bool(conflict_count)
    )


def _count_ids(clause: Clause, record: CallRecord) -> tuple[int, int]:
    """The clause's ids that the call has, and those that it lacks although it was given one of that shape."""
    missing = [word for word in clause.ids if strip_id_prefix(word) not in record.normalized_text]
    return len(clause.ids) - len(missing), sum(get_id_shape(word) in record.id_shapes for word in missing)


def _count_hits(words: Collection[str], text: str) -> int:
    return sum(map(text.__contains__, words))


def _compute_share(words: Collection[str], text: str) -> float:
    return _count_hits(words, text) / len(words) if words else -1
