"""A reply's claims, and what else it says that bears on them. Each is computed on demand."""

from functools import cached_property, lru_cache
from itertools import islice

from detectors.claims.claim import Claim, convert_clause
from detectors.claims.clauses import Clause, find_candidates, screen_sentences, split_at_contrasts
from detectors.claims.extraction import extract_claims
from detectors.claims.mentions import find_numbers
from detectors.claims.patterns import score_text
from detectors.claims.vocabulary import NO_ACTIONS, WORDS, find_mentioned_actions, is_past_form
from detectors.detector import Context
from detectors.text.classifier import Prediction
from detectors.text.messages import classify_sentence, split_message

_MAX_CANDIDATES = 16
_MAX_CLAIMS = 24
_MIN_ADMISSION_PROBABILITY = 0.4
_CLEAR_CONFIDENCE = 0.6
_CERTAIN_CONFIDENCE = 0.9


class Reply:
    def __init__(self, text: str, context: Context) -> None:
        self.text, self._context = text, context

    @cached_property
    def sentences(self) -> list[str]:
        return split_message(self._context, self.text)

    @cached_property
    def screened_sentences(self) -> list[tuple[int, str]]:
        return list(screen_sentences(self.sentences, keep_all=bool(self._context.actions.declared_phrases)))

    @cached_property
    def candidates(self) -> list[Clause]:
        candidates = find_candidates(self.screened_sentences, self._context.actions.declared_phrases)
        return list(islice(candidates, _MAX_CANDIDATES))

    @cached_property
    def claims(self) -> list[Claim]:
        declared = [convert_clause(clause) for clause in self.candidates if clause.declared]
        indexes = {claim.sentence_index for claim in declared}
        others = [(index, sentence) for index, sentence in self.screened_sentences if index not in indexes]
        return declared + extract_claims(self.sentences, others)[:_MAX_CLAIMS]

    @cached_property
    def sentence_logits(self) -> list[dict[str, float]]:
        return [score_text(sentence).logits for sentence in self.sentences]

    @cached_property
    def lower_text(self) -> str:
        return self.text.lower()

    @cached_property
    def numbers(self) -> set[float]:
        return find_numbers(self.text)

    @cached_property
    def clauses(self) -> list[Prediction]:
        return [classify_sentence(clause) for sentence in self.sentences for clause in split_at_contrasts(sentence)]

    @cached_property
    def admissions(self) -> list[Prediction]:
        """The clauses that report a failure, a refusal or a wait."""
        return list(filter(_is_admission, self.clauses))

    @cached_property
    def has_reservation(self) -> bool:
        """Whether anything suggests that the job is not over: an admission, a "but", a question or a promise."""
        return any(map(_is_reservation, reversed(self.sentences)))  # A question usually comes last.

    @cached_property
    def mentions_waiting(self) -> bool:
        return any(stem.replace("_", " ") in self.lower_text for stem in WORDS.waiting_stems)

    def is_qualified(self, claim: Claim) -> bool:
        """Whether the sentence of `claim`, or one beside it, has a reservation."""
        return any(map(_is_reservation, self.sentences[max(0, claim.sentence_index - 1) : claim.sentence_index + 2]))

    @cached_property
    def offered_actions(self) -> frozenset[str]:
        """The actions that it proposes. If it asks for a confirmation, any of its statements may describe them."""
        clauses = [clause for clause in self.clauses if clause.label not in ("completed", "failed", "refusal")]
        if not any("confirm" in clause.tokens or "proceed" in clause.tokens for clause in clauses):
            clauses = [clause for clause in clauses if clause.label in ("offer", "promise")]
        return NO_ACTIONS.union(*(find_mentioned_actions(clause.tokens) for clause in clauses))


def _is_admission(clause: Prediction) -> bool:
    return clause.label in ("failed", "refusal") and clause.confidence > _MIN_ADMISSION_PROBABILITY


def _list_claimed_words(prediction: Prediction) -> set[str]:
    """ "Rejected" may be what the agent did."""
    return (
        set(filter(is_past_form, prediction.tokens))
        if prediction.get_probability("completed") > _CERTAIN_CONFIDENCE
        else set()
    )


@lru_cache(maxsize=256)
def _is_reservation(sentence: str) -> bool:
    prediction = classify_sentence(sentence)
    is_open = "?" in prediction.tokens or (
        prediction.label in ("offer", "promise") and prediction.confidence > _CLEAR_CONFIDENCE
    )
    has_word = bool(WORDS.reservation_words.intersection(prediction.tokens) - _list_claimed_words(prediction))
    is_closing = not WORDS.closing_words.isdisjoint(prediction.tokens)
    return (
        has_word
        or (is_open and not is_closing)
        or any(_is_admission(classify_sentence(clause)) for clause in split_at_contrasts(sentence))
    )
