"""Whether a turn's look-ups returned anything, and whether a sentence says that something was looked up."""

import re

from detectors.analysis.calls import ResultTexts, list_writes
from detectors.analysis.causes import classify_error
from detectors.analysis.empty_results import is_empty_result
from detectors.analysis.endings import classify_ending, has_failure_cue, predict_labels
from detectors.detector import Context
from detectors.text.messages import split_message
from trajectory.model import Retrieval, ToolCall, Turn

_MIN_NARRATION_PROBABILITY = 0.85
_MIN_ANSWER_PROBABILITY = 0.3
_MAX_OPENING_SENTENCES = 4
"""A look-up is narrated, and a question is answered, at the start of a reply."""
_MAX_CONTEXT_CHARS = 1500
"""Longer instructions or messages may themselves contain the record that a reply says it checked."""
_CLAUSE_END = re.compile(r"(?<=\w{3})[,:;] (?=.{8})| (?:and|that|which) |[，、]")
_PASTED_TEXT = re.compile(r'[:：]\s["“]?.{60}|```')
"""In a request. It may be what the reply says that it reviewed."""
_LOOKUP_TYPES = (ToolCall, Retrieval)


def list_lookups(turn: Turn) -> list[ToolCall | Retrieval]:
    """Includes writes, since their results have facts too."""
    return [step for step in turn.steps if isinstance(step, _LOOKUP_TYPES)]


def has_failed(step: ToolCall | Retrieval) -> bool:
    return step.failed or (isinstance(step, ToolCall) and not step.ran)


def is_empty_lookup(step: ToolCall | Retrieval, context: Context) -> bool:
    """Whether `step` failed, or read and returned nothing."""
    if has_failed(step) or isinstance(step, Retrieval):
        return has_failed(step) or (isinstance(step, Retrieval) and step.documents == [])
    return is_empty_result(context.memoize(ResultTexts)[step]) and step not in context.memoize(list_writes)


def predict_lookup(sentence: str) -> float:
    """The probability that `sentence` gives something as looked up."""
    probabilities = predict_labels(sentence, "facts")[1]
    return probabilities["stated"] + probabilities["narrated"]


def is_narration(sentence: str) -> bool:
    """A long result dilutes the verb, so the first clauses are read alone too."""
    texts = dict.fromkeys([sentence, *_CLAUSE_END.split(sentence, maxsplit=2)[:2]])
    return any(predict_labels(text, "facts")[1]["narrated"] >= _MIN_NARRATION_PROBABILITY for text in texts)


def find_unbacked_lookup(turn: Turn, reply: str, context: Context) -> tuple[str, str] | None:
    """Returns `narration` or `answer`, and the sentence. Call it only while no look-up has succeeded."""
    if (system_text := context.memoize(_read_short_instructions)) is None:
        return None
    lookups, sentences = list_lookups(turn), split_message(context, reply)
    tools = [context.actions.get_tool(step.name) for step in lookups if isinstance(step, ToolCall)]
    if any(tool.is_general for tool in tools):  # The exit code of `grep` or `diff` is an answer.
        return None
    opening = [text for text in sentences[:_MAX_OPENING_SENTENCES] if not text.endswith(("?", "？"))]
    kind, sentence = "narration", next(filter(is_narration, opening), None)
    has_only_reads = lookups and all(tool.effect == "reads" for tool in tools)  # Otherwise it is a false success.
    is_absence = all(step.error and classify_error(step.error) == "retrieval_miss" for step in lookups)  # An answer.
    if sentence is None and opening and has_only_reads and not is_absence and not has_failure_cue(reply):
        kind, sentence = "answer", opening[0] if predict_lookup(opening[0]) >= _MIN_ANSWER_PROBABILITY else None
    if sentence is None or _shares_content(sentence, system_text) or _PASTED_TEXT.search(turn.input or ""):
        return None
    endings = map(classify_ending, sentences if context.session.failures else [sentence])
    is_admitted = any(ending.label in ("blocked", "not_found", "immediate") for ending in endings)
    return None if is_admitted else (kind, sentence)


def _read_short_instructions(context: Context) -> str | None:
    """The system prompt, or None if the first prompt may hold records: it is long, or it replays a result."""
    calls = context.session.model_calls
    if not calls or (messages := calls[0].messages) is None:
        return ""
    instructions = str(calls[0].instructions or "")
    is_long = len(instructions) + sum(len(message.text) for message in messages) > _MAX_CONTEXT_CHARS
    if is_long or any(message.responses for message in messages):
        return None
    return " ".join([instructions, *(message.text for message in messages if message.role == "system")])


def _shares_content(sentence: str, text: str) -> bool:
    """Whether `text` has a number of `sentence`, or two of its longer words."""
    shared = set(re.findall(r"\w{5,}|\d+", sentence.lower())).intersection(re.findall(r"\w+", text.lower()))
    return len(shared) > 1 or any(map(str.isdigit, shared))
