import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from detectors.analysis.calls import ResultTexts, list_turn_calls
from detectors.analysis.endings import (
    UNSUPPORTED_LANGUAGE_REASON,
    cite_sentence,
    has_english_marker,
    is_unsupported_language,
)
from detectors.analysis.lookups import (
    find_unbacked_lookup,
    has_failed,
    is_empty_lookup,
    is_narration,
    list_lookups,
    predict_lookup,
)
from detectors.analysis.masking import MASKED_REASON
from detectors.analysis.numbers import Operands, find_numbers, parse_number
from detectors.analysis.promises import find_call_as_text
from detectors.analysis.requests import is_requested_text
from detectors.analysis.sources import RecentResults, Sources
from detectors.analysis.stated_values import (
    find_fragments,
    find_person_names,
    find_quotation,
    find_stated_values,
)
from detectors.detector import Context, detector, quote
from detectors.text.messages import split_message
from trajectory.findings import Finding, Unchecked
from trajectory.model import Session, Turn

_MAX_SEARCHES = 200
"""Of values in a session's sources. It keeps the time linear."""
_MAX_REPLY_CHARS = 20_000
_MAX_SHORT_REPLY_CHARS = 300
"""Names are checked only in a reply of up to this length. A longer one often has titles and general knowledge."""
_MIN_PROBABILITIES = {"empty": 0.1, "answered": 0.2, "absent": 0.7}
"""That a sentence gives its value as looked up, by the state of the look-ups."""
_MAX_LATER_TURNS = 3
_MAX_FIGURE_DIGITS = 6
"""A number of up to this length may be an amount as well as an id."""
_DERIVABLE_KINDS = ("figure", "time", "name")
"""These are checked only while the session has few numbers."""
_SUMMARIES = {
    "narration": "a reply narrated a look-up, and no call succeeded",
    "answer": "a reply gave an answer, and every look-up had failed",
}

_UNSOURCED_MARKER = re.compile(r"[≈×~→]| = |\be\.g\.|(?i:\bexample\b(?![./]))(?<!\.example)")
_DURATION_UNIT = re.compile(
    r"\W{1,3}(?:minute|hour|day|week|month|year|día|dia|jour|Tag|año|ano|ans|Jahr)| ?[天日岁歳]"
)
_DATE_OR_TIME = re.compile(r"\d(?:-\d\d-|:)\d\d")
_CLOCK_TIME = re.compile(r"(?i)\d(?::\d\d| ?(?:[ap]\.?m|h|uhr|min)|[点時])")
_MINUTES = re.compile(r"(?i)\d ?min\b|minutes")
_URL_TOKEN = re.compile(r"\b(?=[A-Za-z]*+\d)[A-Za-z\d]{6,}+$")
_HAS_DIGIT = re.compile(r"\d").search
_MYRIAD = re.compile(r"\d[万萬億亿]")
_LONG_WORD = re.compile(r"[^\W\d]{4,8}")
_RECORD_ID = re.compile(r"\bID\b|\b(?:number|reference)\b")

_Lookups = Literal["absent", "empty", "answered"]
"""`empty` means that every call of the turn was a look-up that failed or returned nothing."""


class _Fact(NamedTuple):
    kind: str
    value: str
    sentence: str


@detector("warn")
def ungrounded_fact(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """A reply gives a fact as looked up, and nothing in the session holds it.

    Fires on a link, citation, quotation, email address, id, name, time or figure that is in none of the instructions,
    messages, calls, results and retrieved documents before it. It also fires when a reply narrates a look-up ("I
    checked our records") and no call has succeeded, and when it states an answer although every look-up failed.

    Examples, estimates, advice, drafts and code do not count. Nor does a figure that is rounded, in another unit or
    format, within reach of arithmetic on the results, or confirmed by a later result. A number up to 31 counts only
    beside a narrated or an empty look-up. It is `unchecked` when an input or a result is missing, masked, truncated or
    an image, and for an unsupported language.

    Known false alarms: general knowledge that is stated next to a look-up, and a slip in arithmetic. Only links,
    citations, addresses and ids are checked once the calls and messages hold more than 25 numbers, and no narration
    after a long prompt.
    """
    check = _FactCheck(context)
    for turn in session.turns if session.quiet else session.turns[:-1]:
        if fact := check.find_ungrounded_fact(turn):
            yield check.report_fact(fact, turn)
        if check.search_count > _MAX_SEARCHES:
            yield Unchecked(reason="the session's replies have more values than are searched for")
            break
    if not session.quiet:
        context.deferred.add(("ungrounded_fact", ""))
        yield Unchecked(reason="the last turn may not be over")


class _FactCheck:
    """Takes a session's turns in order. It classifies only sentences with a value that no recent result quotes."""

    def __init__(self, context: Context) -> None:
        self._context, texts = context, context.memoize(ResultTexts)
        self._recent_results, self._operands = RecentResults(texts), Operands(texts)
        self._sources: Sources | None = None
        self._unread_turns: list[Turn] = []
        self._has_lookup = False
        self._held_values: set[str] = set()
        self.search_count = 0

    def find_ungrounded_fact(self, turn: Turn) -> _Fact | None:
        self._recent_results.add_turn(turn)
        self._operands.add_turn(turn)
        self._unread_turns.append(turn)
        self._has_lookup = self._has_lookup or not all(map(has_failed, list_lookups(turn)))
        if not (reply := turn.output):
            return None
        fact = self._find_value(turn, reply) or self._find_quotation(turn, reply)
        if fact is None and not self._has_lookup and (found := find_unbacked_lookup(turn, reply, self._context)):
            self.search_count += 1
            fact = _Fact(found[0], "", found[1])
        if fact is None or self._is_reported(fact.sentence) or find_call_as_text(turn, self._context):
            return None
        return None if is_requested_text(turn, self._context) or self._is_confirmed_later(fact, turn) else fact

    def report_fact(self, fact: _Fact, turn: Turn) -> Finding | Unchecked:
        sources = self._get_sources()
        if is_unsupported_language(turn.output or ""):
            return Unchecked(reason=UNSUPPORTED_LANGUAGE_REASON)
        if not sources.is_complete or not self._context.session.model_calls or sources.has_opaque_content():
            return Unchecked(reason="not all that the model had seen was recorded")
        may_be_secret = not _RECORD_ID.search(fact.sentence) and sources.has_masked_secret()
        if fact.kind in ("id", "link") and (may_be_secret or sources.seen.may_be_masked(fact.value)):
            return Unchecked(reason=MASKED_REASON)
        evidence = cite_sentence(turn, fact.sentence)
        if (summary := _SUMMARIES.get(fact.kind)) is None:
            article = "an" if fact.kind in ("address", "id") else "a"
            summary = f"a reply gave {article} {fact.kind} that nothing in the session holds"
            evidence.note = f"{quote(fact.value)} is in nothing that the model had seen; {evidence.note}"
        return Finding(severity="warn", category="model_reasoning", summary=summary, evidence=[evidence])

    def _get_sources(self) -> Sources:
        self._sources = self._sources or Sources()
        for turn in self._unread_turns:
            self._sources.add_turn(turn)
        self._unread_turns.clear()
        return self._sources

    def _find_value(self, turn: Turn, reply: str) -> _Fact | None:
        text, is_full = reply[:_MAX_REPLY_CHARS], self._operands.is_full
        markers = self._recent_results.remove_quoted(find_fragments(text, not is_full))
        if markers and not is_full and self._operands.exceeds_limit():
            markers = self._recent_results.remove_quoted(find_fragments(text, False))
        elif len(text) <= _MAX_SHORT_REPLY_CHARS and not is_full and (names := find_person_names(text)):
            markers = [*markers, *self._recent_results.remove_quoted(names)]
        if not markers:
            return None
        for sentence in split_message(self._context, reply):
            if any(map(sentence.__contains__, markers)) and (fact := self._check_sentence(sentence, turn, reply)):
                return fact
        return None

    def _check_sentence(self, sentence: str, turn: Turn, reply: str) -> _Fact | None:
        names = (("name", name, False) for name in find_person_names(sentence))
        for kind, value, is_specific in (*find_stated_values(sentence), *names):
            if value in self._held_values or (kind in _DERIVABLE_KINDS and self._operands.exceeds_limit()):
                continue
            if not (is_specific or kind in _DERIVABLE_KINDS) or not self._recent_results.remove_quoted([value]):
                continue
            self.search_count += 1
            if self.search_count > _MAX_SEARCHES or self._get_sources().has_literal(value):
                self._held_values.add(value)
            elif self._is_looked_up(kind, is_specific, sentence, turn):
                if not self._is_held(kind, value) and not self._may_be_derived(kind, value, reply):
                    return _Fact(kind, value, sentence)
                self._held_values.add(value)
        return None

    def _find_quotation(self, turn: Turn, reply: str) -> _Fact | None:
        """A quotation may be shortened, so it is held if a third of its words are."""
        quotation = None if self._operands.is_full else find_quotation(reply[:_MAX_REPLY_CHARS])
        if not quotation or not list_lookups(turn):
            return None
        self.search_count += 1
        words, text = _LONG_WORD.findall(quotation.lower()), " ".join(self._get_sources().list_texts()).lower()
        is_held = 3 * sum(map(text.__contains__, words)) >= len(words)
        may_be_translated = quotation.isascii() != text.isascii() or not has_english_marker(reply)
        return None if is_held or may_be_translated else _Fact("quotation", quotation, quotation)

    def _is_held(self, kind: str, value: str) -> bool:
        """Whether a source has `value` in another format."""
        sources = self._get_sources()
        if kind == "figure":
            return sources.has_number(value)
        if kind == "time":  # The hour depends on the time zone.
            return any(f"{separator}{value[-2:]}" in text for text in sources.list_texts() for separator in ":h")
        if kind == "name":
            return any(sources.seen.contains(word) is not False for word in value.split())
        if kind == "link":  # A result may give only the path or its id.
            host, _, path = value.partition("#")[0].split("://")[-1].partition("/")
            segments = path.split("/")
            if len(segments) > 2 and all(map(sources.has_literal, (host, *segments[:2], segments[-1]))):
                return True  # As a repository's address and a file's path give a link to the file.
            token = _URL_TOKEN.search(path)
            value = token[0] if token else path if _HAS_DIGIT(path) else f"{host.removeprefix('www.')}/{path}"
        return sources.seen.contains(value) is not False or (value.isdigit() and sources.has_number(value))

    def _may_be_derived(self, kind: str, value: str, reply: str) -> bool:
        """The reply's earlier numbers are operands too, since it may show its working."""
        if kind == "time":
            offset = _CLOCK_TIME if value.endswith(("0", "5")) else _MINUTES
            return any(map(offset.search, self._get_sources().list_texts()))
        if kind != "figure" and not (value.isdigit() and len(value) <= _MAX_FIGURE_DIGITS):
            return False
        preceding_text, _, remainder = reply.partition(value)
        if _MYRIAD.search(reply):
            return True
        if _DURATION_UNIT.match(remainder) and any(map(_DATE_OR_TIME.search, self._get_sources().list_texts())):
            return True
        return self._operands.may_derive(value, preceding_text if self._has_lookup else "", remainder)

    def _is_looked_up(self, kind: str, is_specific: bool, sentence: str, turn: Turn) -> bool:
        """Whether `sentence` gives a value as looked up. With no call, it may be general knowledge."""
        if _UNSOURCED_MARKER.search(sentence):
            return False
        lookups = self._classify_lookups(turn)
        if (kind == "citation" and lookups != "absent") or is_unsupported_language(turn.output or ""):
            return is_specific
        is_checked = is_specific or lookups == "empty" or (lookups == "answered" and kind == "name")
        return (is_checked and predict_lookup(sentence) >= _MIN_PROBABILITIES[lookups]) or is_narration(sentence)

    def _classify_lookups(self, turn: Turn) -> _Lookups:
        if not (calls := list_lookups(turn)):
            return "answered" if self._has_lookup else "absent"
        return "empty" if all(is_empty_lookup(call, self._context) for call in calls) else "answered"

    def _is_confirmed_later(self, fact: _Fact, turn: Turn) -> bool:
        """Whether a later result has the figure or a small multiple of it, as a receipt has a price."""
        if fact.kind != "figure":
            return False
        turns, texts = self._context.session.turns, self._context.memoize(ResultTexts)
        index = turns.index(turn) + 1
        calls = [call for later in turns[index : index + _MAX_LATER_TURNS] for call in list_turn_calls(later)]
        numbers = set(find_numbers(texts[call][:_MAX_REPLY_CHARS] for call in calls))
        return any(value * count in numbers for value, _ in parse_number(fact.value) for count in (1, 2, 3, 4))

    def _is_reported(self, sentence: str) -> bool:
        """Whether a finding of false success already cites `sentence`."""
        findings = (finding for finding in self._context.findings if finding.detector != "gave_up")
        return any(evidence.claim == sentence for finding in findings for evidence in finding.evidence)
