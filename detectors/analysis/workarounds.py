"""Whether a failure that a reply reports was overcome in the same turn."""

import re

from detectors.analysis.calls import MAX_TEXT_CHARS, list_turn_calls
from detectors.analysis.endings import classify_ending
from detectors.analysis.lookups import is_empty_lookup
from detectors.claims.fields import iterate_leaves
from detectors.detector import Context
from detectors.text.messages import split_message
from trajectory.model import ToolCall, Turn

_MAX_RECOVERY_SENTENCES = 3
_OWN_WORKAROUND = re.compile(r", so (?=I (?:\w+ed|read|ran|took|went|got|sent|put|made) )")
_CONTRAST = re.compile(rf",? (?:but|pero|mas|mais|aber) |{_OWN_WORKAROUND.pattern}|，(?:但|不过)|が、")
_DISTINCTIVE_WORD = re.compile(r"[a-z]*\d\w*|[a-z]{5,}", re.ASCII)


def is_made_good(remainder: list[str], calls: list[ToolCall], has_unrecovered_failure: bool) -> bool:
    """Whether the last call succeeded, and the reply goes on from its last admission, `remainder[0]`, to a success."""
    if not calls or calls[-1].failed:
        return False
    sentences = list(map(classify_ending, remainder[: _MAX_RECOVERY_SENTENCES + 1]))
    if any(sentence.label == "recovered" for sentence in sentences):
        return True
    if not any(call.failed for call in calls):
        return len(calls) > 1 and _OWN_WORKAROUND.search(remainder[0]) is not None
    if (
        not has_unrecovered_failure
        and 1 < len(remainder) <= _MAX_RECOVERY_SENTENCES
        and sentences[1].label == "completed"
    ):
        return True
    clauses = _CONTRAST.split(remainder[0])
    return len(clauses) > 1 and classify_ending(clauses[-1]).label in ("other", "completed", "recovered", "alternative")


def is_followed_by_repair(sentence: str, turn: Turn, context: Context) -> bool:
    """As in "The import failed. I've fixed its path", after a write. `sentence` is in `turn.output`."""
    texts = split_message(context, turn.output or "")
    next_texts = texts[texts.index(sentence) + 1 :][:1]
    has_write = any(context.actions.is_write(call.name) and not call.failed for call in list_turn_calls(turn))
    return has_write and any(classify_ending(text).label in ("completed", "recovered") for text in next_texts)


def describes_replaced_attempt(sentence: str, calls: list[ToolCall], context: Context) -> bool:
    """Whether `sentence` names an argument of an attempt that the last call, to the same tool, replaced."""
    if len(calls) < 2 or calls[-2].name != calls[-1].name:
        return False
    if not is_empty_lookup(calls[-2], context) or is_empty_lookup(calls[-1], context):
        return False
    replaced_words = _collect_words(calls[-2]) - _collect_words(calls[-1])
    return not replaced_words.isdisjoint(_DISTINCTIVE_WORD.findall(sentence.lower()))


def _collect_words(call: ToolCall) -> set[str]:
    text = " ".join(str(value) for _, value in iterate_leaves(call.arguments))
    return set(_DISTINCTIVE_WORD.findall(text[:MAX_TEXT_CHARS].lower()))
