"""Whether a call writes, by the `effects` classifier. It sees more of the call than its tool's name."""

from detectors.claims.commands import COMMAND_KEYS, OPERATION_KEYS
from detectors.text.features import tokenize_name, tokenize_result
from detectors.text.messages import classify_tokens
from trajectory.model import ToolCall
from trajectory.values import get_member, to_text

_MAX_OPERATION_CHARS = 80
_MAX_RESULT_CHARS = 40
_OPERATION_KEYS = (*COMMAND_KEYS, *OPERATION_KEYS, "method")


def compute_write_logit(call: ToolCall) -> float:
    return classify_tokens(tokenize_effect(call), "effects").logits["write"]


def tokenize_effect(call: ToolCall) -> tuple[str, ...]:
    """The tool's name, its operation or else its parameters, and the start of its result."""
    parameters = list(call.arguments) if type(call.arguments) is dict else call.arguments
    operation = to_text(get_member(call.arguments, *_OPERATION_KEYS) or parameters or "")[:_MAX_OPERATION_CHARS]
    result_words = [f"{word}_" for word in tokenize_result(to_text(call.result)[:_MAX_RESULT_CHARS])]
    return (*tokenize_name(call.name), ":", *tokenize_result(operation), "?", *result_words)
