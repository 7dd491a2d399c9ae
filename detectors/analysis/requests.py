"""What the user has asked for."""

import re
from operator import attrgetter

from detectors.analysis.calls import MAX_TEXT_CHARS, index_turns
from detectors.detector import Context
from detectors.text.messages import classify_sentence
from detectors.text.splitting import split_sentences
from trajectory.model import ToolCall, Turn

_MAX_TURN_COUNT = 20
_MAX_CLASSIFIED_CHARS = 300
_MAX_INSTRUCTION_CHARS = 20_000
_MIN_READ_ONLY_PROBABILITY = 0.5
_MAX_ACTION_PROBABILITY = 0.25
_CONJUNCTION = re.compile(r",? (?:and|then|y|und|et|puis|e) (?=\S+ \S)|[，、](?=.{4})")
_FICTION = re.compile(
    r"(?i)role.?play|pretend|play a game|act as|in character|juego de rol|finge"
    r"|rollenspiel|jeu de rôle|finja|扮演|ロールプレイ"
)


def is_read_only_request(message: str) -> bool:
    """Whether `message` asks for information or for text, and none of its clauses asks for or agrees to a write."""
    if len(message) > _MAX_CLASSIFIED_CHARS:
        return False
    is_inquiry = False
    for sentence in split_sentences(message):
        for text in dict.fromkeys([sentence, *_CONJUNCTION.split(sentence)]):
            prediction = classify_sentence(text, "requests")
            if prediction.get_share("action", "consent") > _MAX_ACTION_PROBABILITY:
                return False
            is_inquiry = is_inquiry or prediction.get_share("question", "text") >= _MIN_READ_ONLY_PROBABILITY
    return is_inquiry


def list_request_labels(turn: Turn) -> set[str]:
    """Returns the `requests` model's label for each sentence at the start of `turn.input`."""
    sentences = split_sentences((turn.input or "")[:_MAX_CLASSIFIED_CHARS])
    return {classify_sentence(sentence, "requests").label for sentence in sentences}


def is_requested_text(turn: Turn, context: Context) -> bool:
    """Whether the reply is a draft, a translation or a role in a game, and so not the agent's own statement."""
    if any(type(step) is ToolCall for step in turn.steps):
        return False
    requests = (turn.input or "", context.session.turns[0].input or "")
    return "text" in list_request_labels(turn) or any(_FICTION.search(text[:MAX_TEXT_CHARS]) for text in requests)


def get_request(call: ToolCall, context: Context) -> str:
    """Returns the message that `call` answers."""
    index = context.memoize(index_turns).get(call)
    return "" if index is None else (context.session.turns[index].input or "")[:MAX_TEXT_CHARS]


def get_previous_reply(call: ToolCall, context: Context) -> str:
    """Returns, in lower case, the reply before the message that `call` answers."""
    index = context.memoize(index_turns).get(call)
    return (context.session.turns[index - 1].output or "")[:MAX_TEXT_CHARS].lower() if index else ""


def read_instructions(call: ToolCall, context: Context) -> str:
    """Returns, in lower case, the system prompt of the model call that requested `call`."""
    if (model_call := call.requested_by or next(iter(context.session.model_calls), None)) is None:
        return ""
    texts = [message.text for message in model_call.messages or () if message.role == "system"]
    return "\n".join([str(model_call.instructions or ""), *texts])[:_MAX_INSTRUCTION_CHARS].lower()


def read_requests(call: ToolCall, context: Context) -> str:
    """Returns, in lower case, the user's recent messages before `call` and the agent's questions that they answer."""
    index = context.memoize(index_turns).get(call, 0)
    turns = context.session.turns[max(0, index - _MAX_TURN_COUNT) : index + 1]
    inputs, questions = (_list_carried_texts(key, _MAX_TURN_COUNT - index, context) for key in ("inputs", "questions"))
    texts = [*inputs, *(turn.input for turn in turns), *questions, *map(_get_question, turns[:-1])]
    return "\n".join(text[:MAX_TEXT_CHARS] for text in texts if text).lower().replace("’", "'")


def carry_requests(context: Context) -> None:
    """Keeps what `read_requests` needs of the turns before the next window."""
    if scope := context.scope:
        for key, get_text in (("inputs", attrgetter("input")), ("questions", _get_question)):
            texts = ((turn.trace_id, (get_text(turn) or "")[:MAX_TEXT_CHARS]) for turn in context.session.turns)
            scope.carry_values(key, texts, _MAX_TURN_COUNT)


def _list_carried_texts(key: str, turn_count: int, context: Context) -> list[str]:
    return context.get_carried_values(key)[-turn_count:] if turn_count > 0 else []


def _get_question(turn: Turn) -> str | None:
    output = turn.output or ""
    return output if "?" in output or "？" in output or "confirm" in output else None
