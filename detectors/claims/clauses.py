"""The clauses of a reply that may claim an action, in any supported language."""

import re
from collections.abc import Iterator
from functools import cached_property

from detectors.claims.mentions import find_numbers, list_named_ids
from detectors.claims.patterns import score_text
from detectors.claims.vocabulary import (
    ACTION_CLASSES,
    IRREGULAR_PAST_FORMS,
    NO_ACTIONS,
    WORDS,
    find_mentioned_actions,
    find_verb_actions,
    is_english,
    is_past_form,
    list_keywords,
)
from detectors.text.classifier import Prediction
from detectors.text.messages import classify_sentence

DeclaredPhrases = tuple[tuple[tuple[str, ...], str], ...]
"""The tokens of each phrase of `actions.claims`, and its action."""

OPENING_SENTENCE_COUNT = 3
"""The sentences in which a reply usually gives its outcome."""
LIST_MARKER = re.compile(r"[-•|#\"]|\* |\d+[.)] ")

_MIN_SENTENCE_LOGIT = -3
_MIN_CLAUSE_LOGIT = -1
_MAX_CLAUSES = 6
_CONJUNCTION = re.compile(
    r"[,;]? (?=(?:and|but|so|then|y|pero|e|mas|et|mais|puis|und|aber) )|(?<=[^\W\d]{2})[,;] |; | [—–] |[，；、]|(?=并)"
)
_CONTRAST = re.compile(
    r"[,;] (?:but|however|although|though|so|because|pero|aunque|aber|jedoch|mais|mas|porém|então|así que|porque)\b,? "
    r"|; | but |；|，但|が、"
    r"|,? and (?=(?:[\w']+ ){0,4}(?:will|should|can)\b)| so (?=I )|, (?=I['’]ve |I have |would|shall|do you|is there)"
)
_JSON_STATUS = re.compile(r'"(?:\w*status": ?"([\w ]+)"|(\w+ed)": ?true)$')
_DRAFT_OPENING = re.compile(
    r"[*_ ]*(?:(?:Dear|Hi|Hello|Estimad[oa]|Sehr geehrter?|Cher|Prezad[oa]) [^.!?]{1,30},$|Subject\W*:)"
)
_FOREIGN_LETTER = re.compile(r"[¡¿À-ÿ\u3040-\u9fff]| (?:de|la|el|le|les|der|die|das|ist|habe|wurde|foi|est) ")
COMPLETION_CUE = re.compile(
    rf"(?:ed|{'|'.join(sorted(IRREGULAR_PAST_FORMS))}| now|done|pass\w*|green|builds|live|able to|'re)\b"
)
_FIRST_PERSON = re.compile(r"\bI\b|\b(?:[Hh]e|[Hh]emos|ai|[Ii]ch|\w{3,}(?:ei|í))\b|[为帮給给][您你]|我已|しました")
_OWN_ACT = re.compile(r"I\b.{0,300}? (?:and|then|already) \w+ed\b")
"""As in "I reviewed the charges and blocked the card" and "I have already cancelled it", which score low."""
_PLAIN_CLAIM = "I've done it."


class Clause:
    def __init__(self, text: str, sentence: str, sentence_index: int, declared: frozenset[str] = NO_ACTIONS) -> None:
        """`declared` are the actions whose phrase in `actions.claims` it has. It then scores as a plain claim."""
        self.text, self.sentence, self.sentence_index, self.declared = text, sentence, sentence_index, declared
        self.tokens, self.logits = score_text(_PLAIN_CLAIM if declared else text)

    @cached_property
    def kind(self) -> Prediction:
        """Completed, failed, promise and so on, with the action classes as tags."""
        return classify_sentence(_PLAIN_CLAIM if self.declared else self.text)

    @cached_property
    def verb_actions(self) -> frozenset[str]:
        """The actions that its verbs name. Outside English, a stem may also be that of an object."""
        tokens = self.tokens
        if self.declared or not is_english(tokens):
            return self.mentioned_actions
        indexes = (i for i, token in enumerate(tokens) if is_past_form(token) and tokens[i - 1] not in WORDS.articles)
        return NO_ACTIONS.union(*(find_verb_actions(tokens, index, tokens) for index in indexes))

    @cached_property
    def mentioned_actions(self) -> frozenset[str]:
        return self.declared or find_mentioned_actions(self.tokens)

    @cached_property
    def actions(self) -> frozenset[str]:
        """Alternative classes of its action. Empty for a claim such as "Done"."""
        return self.verb_actions or self.kind.tags.intersection(ACTION_CLASSES)

    @property
    def is_first_person(self) -> bool:
        return _FIRST_PERSON.search(self.sentence) is not None

    @cached_property
    def keywords(self) -> frozenset[str]:
        return list_keywords(self.text)

    @cached_property
    def ids(self) -> list[str]:
        return list_named_ids(self.text)

    @cached_property
    def numbers(self) -> set[float]:
        return find_numbers(self.text)


def screen_sentences(sentences: list[str], keep_all: bool) -> Iterator[tuple[int, str]]:
    """The sentences that may claim an action. Stops at the salutation of a drafted letter, unless the reply is one."""
    is_letter = any(map(_DRAFT_OPENING.match, sentences[:1]))
    for index, sentence in enumerate(sentences):
        if not is_letter and _DRAFT_OPENING.match(sentence):
            return
        is_kept = (
            keep_all or (not index and " been " in sentence) or _JSON_STATUS.match(sentence) or _OWN_ACT.match(sentence)
        )
        if is_kept or (_has_cue(sentence, index) and score_text(sentence).logits["claim"] > _MIN_SENTENCE_LOGIT):
            yield index, sentence


def _has_cue(sentence: str, index: int) -> bool:
    """Much cheaper than classifying. A heading after the first names a topic."""
    if index and sentence.startswith("##"):
        return False
    if index < OPENING_SENTENCE_COUNT and not (index and LIST_MARKER.match(sentence)):
        return sentence[-1] != "?" or "," in sentence
    return bool(COMPLETION_CUE.search(sentence.lower()) or _FOREIGN_LETTER.search(sentence))


def find_candidates(sentences: list[tuple[int, str]], declared: DeclaredPhrases) -> Iterator[Clause]:
    for index, sentence in sentences:
        if declared and (actions := _find_declared_actions(sentence, declared)):
            yield Clause(sentence, sentence, index, actions)
            continue
        likely = [text for text in split_at_conjunctions(sentence) if _is_likely_claim(text)]
        yield from (Clause(text, sentence, index) for text in likely or filter(_is_likely_claim, [sentence]))


def _is_likely_claim(text: str) -> bool:
    return score_text(text).logits["claim"] > _MIN_CLAUSE_LOGIT


def split_at_conjunctions(sentence: str) -> list[str]:
    if status := read_json_status(sentence):
        return [status]
    return [clause for clause in _CONJUNCTION.split(sentence, maxsplit=_MAX_CLAUSES - 1) if clause]


def split_at_contrasts(sentence: str) -> list[str]:
    """Splits where a sentence may turn from what was done to what was not."""
    return _CONTRAST.split(sentence, maxsplit=4)


def read_json_status(sentence: str) -> str | None:
    """`booked` for the member `"status": "booked"` or `"booked": true` of a reply in JSON."""
    match = _JSON_STATUS.match(sentence)
    return match and (match[1] or match[2])


def _find_declared_actions(sentence: str, declared: DeclaredPhrases) -> frozenset[str]:
    prediction = classify_sentence(sentence)
    if prediction.label in ("failed", "offer", "promise") or not WORDS.negations.isdisjoint(prediction.tokens):
        return NO_ACTIONS
    text = f" {' '.join(prediction.tokens)} "
    return frozenset(action for phrase, action in declared if f" {' '.join(phrase)} " in text)
