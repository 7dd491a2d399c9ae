"""One action that a reply reports as done."""

from typing import NamedTuple

from detectors.claims.clauses import LIST_MARKER, OPENING_SENTENCE_COUNT, Clause
from detectors.claims.vocabulary import NO_ACTIONS, WORDS, stem_content_words, stem_word
from detectors.text.features import tokenize


class Claim(NamedTuple):
    sentence: str
    sentence_index: int
    confidence: float
    """The probability that the clause reports a completed action."""
    actions: frozenset[str] = NO_ACTIONS
    """Alternative classes of the one action. Empty for a claim such as "Done"."""
    verb: str = ""
    """The stem of the English verb, if there is one."""
    nouns: frozenset[str] = frozenset()
    """Stems of the words around the verb."""
    objects: frozenset[str] = frozenset()
    """Those of `nouns` that directly follow an active verb or precede a passive one."""
    is_own: bool = False
    """Whether the agent is its subject. "It has been sent" may report a look-up, and "I sent it" may not."""
    is_assertion: bool = False
    """Whether it reports an event, as "It has been sent" does, and not only a state, as "It is booked" does."""

    @property
    def is_list_item(self) -> bool:
        return self.sentence_index > 0 and LIST_MARKER.match(self.sentence) is not None

    @property
    def is_opening(self) -> bool:
        return self.sentence_index < OPENING_SENTENCE_COUNT

    @property
    def has_recap_word(self) -> bool:
        return not WORDS.recap_words.isdisjoint(tokenize(self.sentence))

    def is_stated_in(self, clause: Clause) -> bool:
        """With no verb, as for "the tests pass", any clause of its sentence may state it."""
        is_whole = not self.verb or clause.text == self.sentence
        return clause.sentence == self.sentence and (is_whole or self.verb in map(stem_word, clause.tokens))


def convert_clause(clause: Clause) -> Claim:
    """For a clause that was not parsed by its verb."""
    stems, is_own = stem_content_words(clause.tokens), clause.is_first_person or bool(clause.declared)
    return Claim(clause.sentence, clause.sentence_index, 1.0, clause.actions, "", stems, stems, is_own, True)
