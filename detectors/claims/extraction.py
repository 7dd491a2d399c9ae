"""The explicit claims of a reply: those of an English verb, and those that tests pass or a build succeeds."""

import re

from detectors.claims.claim import Claim
from detectors.claims.clauses import COMPLETION_CUE, OPENING_SENTENCE_COUNT, read_json_status, split_at_contrasts
from detectors.claims.verbs import is_affirmative, split_by_verb
from detectors.claims.vocabulary import is_english, is_past_form
from detectors.text.messages import classify_sentence

_MIN_CONFIDENCE = 0.4
_MIN_PLAUSIBLE_CONFIDENCE = 0.1
_ASSERTION_WORDS = frozenset({"i", "we", "been", "successfully"})
_ASSERTION = re.compile(r"\bI(?:['’]ve|\b(?!['’]| (?:can|will|need|am|do)))| been | now |uccessful|✅|tests? pass")
_SUMMARY = re.compile(r"(?i)\b(?:did|done|actions|completed|changes|summary)\b")
_OWN_SUMMARY = re.compile(r"\bI(?: did|(?:['’]ve| have) (?:done|completed)| took)\b")
_LABEL = re.compile(r"[^:]{1,25}:")
_CHECK_WORD = re.compile(r"(?i)test|suite|spec|check|lint|mypy|\bci\b|green|prueb|build|[ck]ompil|测试|テスト")
_CHECK_CLAIMS = {
    "test": re.compile(
        r"(?i)\b(?:tests?|suite|specs?|checks|lint\w*|pytest|mypy|ci|pruebas|testes)\b.{0,60}?"
        r"\b(?:pass(?:e[sd]|ing|ent|am|aram)?|green|clean\w*|succe\w+|pasa\w+|grün|bestanden|erfolgreich|durch|verts?)\b"
        r"|\b(?:all|everything's|everything is|\d+ of \d+) green\b|\bevery (?:check|ci job) pass"
        r"|\b(?:pasan|passam|passent)\b.{0,20}\b(?:pruebas|tests|testes)\b"
        r"|\b(?:re-?)?ran\b.{0,30}\b(?:tests?|suite|specs|pytest|rspec|jest)\b"
        r"|(?:测试|テスト).{0,20}(?:通过|成功|パス|通り|通っ|合格)"
    ),
    "build": re.compile(
        r"(?i)\b(?:builds|compiles|compila|kompiliert)\b|\bcompile sans"
        r"|\b(?:build|compilation)\b.{0,30}?\b(?:pass\w*|succe\w+|green|clean|works)\b"
    ),
}


def extract_claims(sentences: list[str], screened: list[tuple[int, str]]) -> list[Claim]:
    """Outside the opening and a summary, a fragment such as "Paid on 3 May" is a detail of what was found."""
    claims: list[Claim] = []
    heading = next((i for i, s in enumerate(sentences) if s[-1] == ":" and _OWN_SUMMARY.search(s)), len(sentences))
    has_summary_word = bool(screened) and any(map(_SUMMARY.search, sentences[:OPENING_SENTENCE_COUNT]))
    for index, sentence in screened:
        template = Claim(sentence, index, 0, is_own=index > heading and not _LABEL.match(sentence))
        is_opening = template.is_opening and not template.is_list_item
        status = read_json_status(sentence) if template.is_opening else None
        if is_opening or claims or has_summary_word or index > heading or status or _ASSERTION.search(sentence):
            for clause in split_at_contrasts(status or sentence):
                claims += _extract_from_clause(template, clause)
    return claims


def _extract_from_clause(template: Claim, clause: str) -> list[Claim]:
    has_check_word = _CHECK_WORD.search(clause)
    if clause.endswith(("?", "？")) or not (has_check_word or COMPLETION_CUE.search(clause.lower())):
        return []
    prediction = classify_sentence(clause)
    tokens, confidence = prediction.tokens, prediction.get_probability("completed")
    is_fragment = not template.sentence_index and any(map(is_past_form, tokens[:1]))
    is_denial = tokens[:1] in (("no",), ("nothing",)) and "," not in tokens and is_english(tokens)
    if is_denial or (
        confidence < _MIN_PLAUSIBLE_CONFIDENCE and _ASSERTION_WORDS.isdisjoint(tokens) and not is_fragment
    ):
        return []
    template = template._replace(confidence=confidence)
    verbs = split_by_verb(template, tokens) if is_english(tokens) else ()
    claims = [claim for claim in verbs if claim.actions and claim.confidence >= _MIN_CONFIDENCE]
    is_completed = prediction.label == "completed" and confidence >= _MIN_CONFIDENCE
    if has_check_word and (is_completed or is_affirmative(tokens)):
        names = (name for name, pattern in _CHECK_CLAIMS.items() if pattern.search(clause))
        claims += [template._replace(actions=frozenset({name}), is_own=True, is_assertion=True) for name in names]
    return claims
