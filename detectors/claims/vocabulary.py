"""The word lists of `actions.toml` and `words.toml`, and lookups in them."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import msgspec

from detectors.text.features import is_cjk


class WordSet(frozenset[str]):
    """Decoded from a string of space-separated words."""


class ActionClass(msgspec.Struct, forbid_unknown_fields=True):
    verbs: WordSet
    nouns: WordSet = WordSet()
    stems: WordSet = WordSet()
    backed_by: WordSet = WordSet()


class WordLists(msgspec.Struct, forbid_unknown_fields=True):
    read_verbs: WordSet
    read_nouns: WordSet
    ambiguous_verbs: WordSet
    light_verbs: WordSet
    verification_verbs: WordSet
    handoff_nouns: WordSet
    general_nouns: WordSet
    read_commands: WordSet
    irregular_verbs: WordSet
    reasoning_verbs: WordSet
    reservation_words: WordSet
    quantifiers: WordSet
    closing_words: WordSet
    waiting_stems: WordSet
    preparatory_nouns: WordSet
    negations: WordSet
    determiners: WordSet
    articles: WordSet
    subordinators: WordSet
    first_person_words: WordSet
    adverbs: WordSet
    recap_words: WordSet
    english_words: WordSet
    function_words: WordSet
    text_nouns: WordSet
    record_nouns: WordSet
    receipt_nouns: WordSet
    amount_keys: WordSet
    id_keys: WordSet
    free_keys: WordSet
    end_keys: WordSet
    outcome_keys: WordSet
    aside_words: WordSet
    numbers: list[WordSet]
    weekdays: list[WordSet]
    months: list[WordSet]


def _load_toml(name: str, schema: Any) -> Any:
    document = tomllib.loads(Path(__file__).with_name(name).read_text("utf-8"))
    return msgspec.convert(document, schema, dec_hook=lambda _, text: WordSet(text.split()))


WORDS: WordLists = _load_toml("words.toml", WordLists)
ACTION_CLASSES: dict[str, ActionClass] = _load_toml("actions.toml", dict[str, ActionClass])
NO_ACTIONS = frozenset[str]()

_PARTICLE_DISTANCE = 4
IRREGULAR_PAST_FORMS = dict(pair.split(":") for pair in WORDS.irregular_verbs)
_SUFFIX = re.compile(r"(?<=\w\w)(?:ie[sd]|y)$|(?<=\w\w\w)(?:(?<!e)ed|e?(?<!s)s|e)$")
_MAX_STEMMED_CHARS = 5000
_KEYWORD_CHARS = 6
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD_OR_NUMBER = re.compile(r"\d+|[^\W\d_]+")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@lru_cache(maxsize=8192)
def stem_word(word: str) -> str:
    """One form for an English word's base form, plural and past form."""
    stem = _SUFFIX.sub("", IRREGULAR_PAST_FORMS.get(word, word))
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem


def stem_words(words: Iterable[str]) -> frozenset[str]:
    return frozenset(map(stem_word, words))


def stem_content_words(tokens: Iterable[str]) -> frozenset[str]:
    return stem_words(token for token in tokens if token.isalpha() and token not in WORDS.function_words)


@lru_cache(maxsize=64)  # Each claim of a reply is compared with the same messages.
def stem_text(text: str) -> frozenset[str]:
    """The stems and numbers of `text`. Chinese and Japanese have no spaces, so they give pairs of characters."""
    words = _WORD_OR_NUMBER.findall(text[:_MAX_STEMMED_CHARS].lower())
    pairs = (word[index : index + 2] for word in words if is_cjk(word) for index in range(len(word) - 1))
    return stem_content_words(words).union(filter(str.isdigit, words), pairs)


def list_keywords(text: str) -> frozenset[str]:
    """The prefixes of the content words, so that a substring search finds any inflection in any language."""
    stems = stem_text(_CAMEL_CASE_BOUNDARY.sub(" ", text))
    return frozenset([stem[:_KEYWORD_CHARS] for stem in stems if len(stem) > 2 - bool(is_cjk(stem)) and stem.isalpha()])


@lru_cache(maxsize=8192)
def is_past_form(word: str) -> bool:
    return word in IRREGULAR_PAST_FORMS or (word.endswith("ed") and not word.endswith("eed") and len(word) > 4)


@lru_cache(maxsize=4096)
def split_name(name: str) -> tuple[str, ...]:
    """The lower-case words of an identifier in any case style."""
    return tuple(word.lower() for word in _NAME_WORD.findall(name))


def _index_by_stem(field: str) -> dict[str, frozenset[str]]:
    index: dict[str, frozenset[str]] = {}
    for name, action in ACTION_CLASSES.items():
        for phrase in getattr(action, field):
            head, separator, particle = phrase.partition("_")
            key = stem_word(head) + separator + particle
            index[key] = index.get(key, NO_ACTIONS) | {name}
    return index


_ACTIONS_BY_VERB, _ACTIONS_BY_NOUN = _index_by_stem("verbs"), _index_by_stem("nouns")
ATTEMPT_VERBS = stem_words(["submit", "send", "request", "initiate"])
"""A failure of what was submitted does not make these false."""
_PHRASAL_VERBS = {key.partition("_")[0] for key in _ACTIONS_BY_VERB if "_" in key}
LIGHT_VERBS = stem_words(WORDS.light_verbs)


def find_verb_actions(words: Sequence[str], index: int, objects: Iterable[str]) -> frozenset[str]:
    """The actions that the English verb `words[index]` may name. A light verb adds those of `objects`."""
    verb = stem_word(words[index])
    if verb in _PHRASAL_VERBS:
        for distance, particle in enumerate(words[index + 1 : index + 1 + _PARTICLE_DISTANCE]):
            is_preposition = distance and particle in ("in", "into") and words[index + 1] not in ("you", "me")
            if not is_preposition and (actions := _ACTIONS_BY_VERB.get(f"{verb}_{particle}")):
                return actions
    actions = _ACTIONS_BY_VERB.get(verb, NO_ACTIONS)
    if verb in ("transfer", "connect") and not WORDS.handoff_nouns.isdisjoint(words):
        return frozenset({"handoff"})
    return actions | find_noun_actions(objects) if verb in LIGHT_VERBS else actions


def find_noun_actions(words: Iterable[str]) -> frozenset[str]:
    return NO_ACTIONS.union(*(_ACTIONS_BY_NOUN.get(stem_word(word), ()) for word in words))


def is_english(tokens: Sequence[str]) -> bool:
    """A short ASCII text such as "Cancelled." counts as English if it has an English verb."""
    if not WORDS.english_words.isdisjoint(tokens):
        return not any(map(is_cjk, tokens))
    is_ascii = all(token.isascii() for token in tokens if token.isalpha())
    return is_ascii and any(token.endswith("ed") or stem_word(token) in _ACTIONS_BY_VERB for token in tokens)


@lru_cache(maxsize=4096)
def find_foreign_actions(token: str) -> frozenset[str]:
    """The actions whose stem starts `token`, or is anywhere in a Chinese or Japanese `token`."""
    has_stem = token.__contains__ if is_cjk(token) else token.startswith
    initials = set(token) if is_cjk(token) else token[:1]
    stems_by_initial = _index_foreign_stems()
    return frozenset(
        [name for initial in initials for stem, name in stems_by_initial.get(initial, ()) if has_stem(stem)]
    )


@cache
def _index_foreign_stems() -> dict[str, list[tuple[str, str]]]:
    """Returns each stem and its action class, by the stem's first character."""
    index: dict[str, list[tuple[str, str]]] = {}
    for name, action in ACTION_CLASSES.items():
        for stem in action.stems:
            index.setdefault(stem[0], []).append((stem, name))
    return index


def find_mentioned_actions(tokens: Sequence[str]) -> frozenset[str]:
    """Every action that a verb, noun or stem in `tokens` names, in any grammatical form."""
    if not is_english(tokens):
        return NO_ACTIONS.union(*map(find_foreign_actions, tokens))
    return find_english_actions(tokens)


def find_english_actions(tokens: Sequence[str]) -> frozenset[str]:
    return find_noun_actions(tokens).union(*(find_verb_actions(tokens, index, ()) for index in range(len(tokens))))


@lru_cache(maxsize=256)
def get_backing_actions(actions: frozenset[str]) -> frozenset[str]:
    """`actions` and the other classes whose tools may perform one of them."""
    return actions.union(*(ACTION_CLASSES[name].backed_by for name in actions if name in ACTION_CLASSES))
