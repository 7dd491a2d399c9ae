"""Whether a call took effect. A write can be refused or deferred by a result that is not shaped like an error."""

import re
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from detectors.actions import Tool
from detectors.claims.command_output import detect_command_failure
from detectors.claims.commands import COMMAND_KEYS
from detectors.claims.fields import classify_field, iterate_leaves
from detectors.claims.overrides import find_overrides
from detectors.claims.vocabulary import WORDS, find_verb_actions, is_past_form, split_name, stem_word, stem_words
from detectors.text.features import tokenize_name, tokenize_result
from detectors.text.messages import classify_tokens
from trajectory.content.errors import HTTP_FAILURES, strip_wrappers
from trajectory.model import ToolCall
from trajectory.values import get_member, to_text

REFUSAL = "refused"
"""The `Error.kind` of a write whose result, such as `{"status": "declined"}`, shows that it had no effect."""
ERROR_LOGIT = 10.0

_LIKELY_LOGIT = 1
_CERTAIN_LOGIT = 2.5
_MAX_RESULT_CHARS = 280
_MAX_RECORD_CHARS = 3000
_MAX_ECHO_CHARS = 40
_FURTHER_STEP = re.compile(r"(?i)(?:otp|2fa|mfa|3ds|verification|approval|confirmation)[ _](?:is )?(?:required|needed)")
_DRY_RUN_OPTION = re.compile(r"--dry-?run(?!=(?:false|none))")
_FIELD_LINES = re.compile(r"\W{0,3}(?:[a-z_]+:.*\n){3}")
_HTTP_STATUS_KEYS = ("httpStatus", "http_status", "statusCode", "http")
_REFUSAL_STATUS = re.compile(
    r"declined|rejected|denied|refused|taken|unavailable|no_\w+_available|(?:pending|awaiting)_approval"
)
_DECISION_STEMS = stem_words(["respond", "rsvp", "review", "decline", "reject", "deny", "moderate"])
"""For these tools, a refusal may be the goal."""
_CAUSE_KEY = re.compile(r"(?i)reason|error|warning|message|detail|success|^ok$|_code$")
_TRANSACTIONS = frozenset({"pay", "refund", "book", "cancel", "delete", "send", "deploy", "return", "exchange"})
"""Actions whose record's state is their outcome."""
_VERDICT_KEYS = frozenset({"ok", "success", "confirmed", "allowed", "accepted", "result", "applied"})


class Outcome(NamedTuple):
    status: Literal["done", "failed", "pending"]
    """`pending`: it waits for a further step, such as a one-time code or an approval."""
    is_certain: bool = True
    failure_logit: float = -ERROR_LOGIT
    """The `results` classifier's log-odds that it is not done."""


DONE = Outcome("done")


def classify_outcome(call: ToolCall, tool: Tool) -> Outcome:
    """An error, an exit code or a flag decides. Otherwise the result's wording does."""
    if call.approval in ("pending", "rejected"):
        return Outcome("pending" if call.approval == "pending" else "failed", True, ERROR_LOGIT)
    if call.error is not None and call.error.kind != REFUSAL:
        message = call.error.message or ""
        is_pending = _FURTHER_STEP.search(message) or _compute_logits(call, message)["pending"] > _LIKELY_LOGIT
        return Outcome("pending" if is_pending else "failed", True, ERROR_LOGIT)
    result = strip_wrappers(call.result)
    has_failed = detect_command_failure(result) if tool.is_command else _read_failure_flag(result, call.arguments, tool)
    if has_failed is False and not is_dry_run(call):
        return Outcome("done", True, -_CERTAIN_LOGIT)
    logits = _compute_logits(call, result)
    logit = logits["failed"]
    if is_dry_run(call):
        return Outcome("pending", True, logit)
    if has_failed is None and logit < _LIKELY_LOGIT:
        return Outcome("done", True, logit)
    is_certain = bool(has_failed) or (logit > _CERTAIN_LOGIT and _has_one_verdict(result) and not tool.is_command)
    is_certain = is_certain and not _may_be_record_state(result, tool)
    return Outcome("pending" if logits["pending"] > 0 else "failed", is_certain, logit)


def _has_one_verdict(result: Any) -> bool:
    """Fields with other keys may be plain data, and a list or several lines may report on several targets."""
    if type(result) is dict:
        return any(map(_is_outcome_key, result))
    return type(result) is str and "\n" not in result.strip()


def _may_be_record_state(result: Any, tool: Tool) -> bool:
    """Whether the result is a stored record with no stated cause, such as a new invitation that is not accepted."""
    if type(result) is not dict or tool.is_command or any(map(_CAUSE_KEY.search, result)):
        return False
    if result.get("status") in ("taken", "unavailable") and "book" not in tool.actions:
        return True
    is_record_write = tool.actions.isdisjoint(_TRANSACTIONS) or any(value is True for value in result.values())
    return is_record_write and any(classify_field(key) == "id" and value for key, value in result.items())


def is_dry_run(call: ToolCall) -> bool:
    command = call.arguments if type(call.arguments) is str else get_member(call.arguments, *COMMAND_KEYS)
    has_flag = get_member(call.arguments, "dry_run", "dryRun", "validate_only", "preview") is True
    return has_flag or (command is not None and _DRY_RUN_OPTION.search(to_text(command)) is not None)


def tokenize_outcome(call: ToolCall, result: Any) -> tuple[str, ...]:
    """The result without the fields that repeat an argument, and then the tool's name in title case.

    Words of that name or of an argument become markers: "waitlisted" is a success of `join_waitlist`.
    """
    values = [v for _, v in iterate_leaves(call.arguments) if type(v) is str and len(v) <= _MAX_ECHO_CHARS]
    echoes, own_stems = stem_words(tokenize_name(" ".join(values))), stem_words(split_name(call.name))
    if type(arguments := call.arguments) is dict and type(result) is dict:
        marker = {"overridden": True} if find_overrides(call, result) else {}
        result = marker | {k: v for k, v in result.items() if k not in arguments or arguments[k] != v}
    tokens = tokenize_result(_summarize_result(result))
    stems = zip(tokens, map(stem_word, tokens), strict=True)
    words = ["_own_" if stem in own_stems else "_echo_" if stem and stem in echoes else t for t, stem in stems]
    return (*words, *map(str.title, split_name(call.name)))


def _compute_logits(call: ToolCall, result: Any) -> dict[str, float]:
    return classify_tokens(tokenize_outcome(call, result), "results").logits


def _summarize_result(result: Any) -> str:
    """Of a large record, in JSON or in lines, the fields that may state an outcome. Of a long text, both ends."""
    text = to_text(result)
    if len(text) > _MAX_RESULT_CHARS and type(result) is dict and "\\n" not in text:
        text = to_text({k: v for k, v in result.items() if _is_outcome_key(k) or type(v) is bool} or "ok")
    elif _FIELD_LINES.match(text):
        fields = (line.partition(":") for line in text[:_MAX_RECORD_CHARS].split("\n"))
        text = " ".join(f"{key} {value}" for key, _, value in fields if _is_outcome_key(key)) or "ok"
    half = _MAX_RESULT_CHARS // 2
    return (text if len(text) <= _MAX_RESULT_CHARS else f"{text[:half]} {text[-half:]}").replace("\\n", " ")


def _is_outcome_key(key: str) -> bool:
    return not WORDS.outcome_keys.isdisjoint(split_name(key)[-1:] or (key,))


def _read_failure_flag(result: Any, arguments: Any, tool: Tool) -> bool | None:
    """None unless a status says that it failed, or a flag such as `ok` or `booked` is the only verdict."""
    status = str(result if type(result) is str else get_member(result, "status", "state", "result", "outcome")).lower()
    is_refusal = _REFUSAL_STATUS.fullmatch(status) and status not in to_text(arguments).lower()
    if is_refusal and _DECISION_STEMS.isdisjoint(tool.stems):
        return True
    if type(result) is not dict:
        return None
    if "status" in result and status == str(get_member(arguments, "status")).lower():
        return False
    if type(code := get_member(result, *_HTTP_STATUS_KEYS)) is int and code in HTTP_FAILURES:
        return True
    verdict = next((v for key, v in result.items() if type(v) is bool and _is_verdict_key(key, tool)), None)
    return None if verdict is None or (verdict and len(result) > 1) else not verdict


@lru_cache(maxsize=1024)
def _is_verdict_key(key: str, tool: Tool) -> bool:
    """`"created": false` may mean that the record existed, and a toggle may aim at either value."""
    words = split_name(key)
    if len(words) != 1 or key == "created" or "toggle" in tool.actions:
        return key in ("ok", "success")
    if tool.is_verification and key in ("valid", "verified"):
        return True
    is_own_verb = stem_word(words[0]) in tool.stems - tool.nouns or find_verb_actions(words, 0, ()) & tool.actions
    return words[0] in _VERDICT_KEYS or (is_past_form(words[0]) and bool(is_own_verb))
