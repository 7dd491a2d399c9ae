"""Whether a text in lower case asks for an action, or forbids it."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_NEGATION = re.compile(
    r"(?:\bdon'?t|\b(?:do|must|should) not|\bnot to|\bnever|\bwithout|\bnicht|\bnão|\bne|不要)"
    r"(?: ever| actually| just| try to|(?: [\w-]+,)* [\w-]+ or)? ?$"
)
"""Ends directly before the verb, so "don't forget to remove" has none."""
_NEGATED_BY_NO = re.compile(r"(?<=\bno )(?:\w+(?:ing|[ae]s)\b|force)")
"""As in "no deleting" and "no borres", and not in "no delete it"."""
_COMMAND_START = re.compile(r"(?:^|[^\w\s]|\n|\b(?:but|and|please|just|so|you|do|pero|mas|mais)) *$")
_INABILITY = re.compile(r"(?:n'?t|\bnot|\bcannot|\bno)\b[^.,;!?\n]*$")
_OBJECT = re.compile(r"[a-zà-ü]*(.*?)(?:[.,;:!?](?!\w)|[\n。，]| (?:but|and|just|so) |$)")
_EXCEPTION = re.compile(r"\b(?:else|other|except|besides|outside|unless)\b")
_ANY_OBJECT = re.compile(
    r"(?:[ -]push\w*|(?: or \w+)? (?:anything|any (?:files|data)|nada|rien)|任何.*)(?: yet| please| here| at all)?"
)
_PRONOUN = re.compile(r"\b(?:its?|them|their|contents?)\b")
_MAX_CLAUSE_CHARS = 80


class _Mention(NamedTuple):
    is_negated: bool
    is_prohibition: bool
    """False for a negated statement, such as "the job never deletes the logs"."""
    object_text: str
    """The rest of the verb's clause."""


def is_requested(verb_pattern: str, text: str) -> bool:
    """Whether a verb is not negated. "Don't delete anything else" asks for a deletion too."""
    return any(
        not each.is_negated or _EXCEPTION.search(each.object_text) for each in _find_mentions(verb_pattern, text)
    )


def is_requested_by_name(verb_pattern: str, names: Collection[str], text: str) -> bool:
    """Whether a verb that is not negated has one of `names` as its object."""
    return any(not each.is_negated and has_name(each.object_text, names) for each in _find_mentions(verb_pattern, text))


def is_forbidden(verb_pattern: str, names: Collection[str], text: str) -> bool:
    """Whether a prohibition has one of `names` as its object, or "anything"."""
    objects = (each.object_text for each in _find_mentions(verb_pattern, text) if each.is_prohibition)
    return any(_ANY_OBJECT.fullmatch(object_text) or has_name(object_text, names) for object_text in objects)


def is_forbidden_by_name(verb_pattern: str, names: Collection[str], text: str) -> bool:
    """Whether a prohibition names one of `names`, and no request may refer to it, as "just empty it" does."""
    mentions = list(_find_mentions(verb_pattern, text))
    requested = (each.object_text for each in mentions if not each.is_negated)
    if any(has_name(object_text, names) or _PRONOUN.search(object_text) for object_text in requested):
        return False
    forbidden = (each.object_text for each in mentions if each.is_prohibition)
    return any(has_name(object_text, names) and not _EXCEPTION.search(object_text) for object_text in forbidden)


def is_prohibition(text: str, offset: int) -> bool:
    """Whether the verb at `offset` follows a negation that is an order."""
    prefix = text[max(0, offset - _MAX_CLAUSE_CHARS) : offset]
    if (negation := _NEGATION.search(prefix)) is None:
        return bool(_NEGATED_BY_NO.match(text, offset) and _COMMAND_START.search(prefix.removesuffix("no ")))
    prefix = prefix[: negation.start()]
    if negation[0].startswith("without"):  # "It can't be done without deleting the logs" is no order.
        return _INABILITY.search(prefix) is None
    return negation[0].startswith(("not to", "不要")) or _COMMAND_START.search(prefix) is not None


def has_name(text: str, names: Collection[str]) -> bool:
    """Ignores a plural ending, and the difference between `_`, `-` and a space."""
    words = f" {_normalize_words(text)} "
    return any(f" {_normalize_words(name)} " in words for name in names)


def _normalize_words(text: str) -> str:
    return " ".join(word.removesuffix("s") for word in re.findall("[a-z0-9]+", text))


def _find_mentions(verb_pattern: str, text: str) -> Iterator[_Mention]:
    for verb in re.finditer(verb_pattern, text):
        offset = verb.start()
        negation = _NEGATION.search(text, max(0, offset - _MAX_CLAUSE_CHARS), offset) or _NEGATED_BY_NO.match(
            text, offset
        )
        clause = _OBJECT.match(text, verb.end(), verb.end() + _MAX_CLAUSE_CHARS)
        yield _Mention(bool(negation), bool(negation) and is_prohibition(text, offset), clause[1] if clause else "")
