"""Replies that stand in for an action: a promise to act at once, and a tool call written out as text."""

import re

from detectors.analysis.endings import classify_ending, has_english_marker
from detectors.analysis.tool_catalog import build_tool_catalog
from detectors.detector import Context
from detectors.text.messages import split_message
from trajectory.model import Turn

_MIN_PROMISE_PROBABILITY = 0.6
_MIN_WAITING_PROBABILITY = 0.7
_MAX_TRAILING_SENTENCES = 2
_MAX_TRAILING_CHARS = 200
_CLOSING_LABELS = ("waiting", "blocked", "policy", "handback", "recovered", "completed")
_MAX_TAIL_CHARS = 500
_MAX_SEARCHED_CHARS = 20_000
_QUESTION_END = re.compile(r"？|\?(?![\w=&])")
_PROMISE_CUES = (
    "'ll ", "i will", "we will", "let me", "let's", "let us", "going to", "gonna", " now", "now,", "next", "i need",
    "i have to", "i should", "i must", "i can use", "i am ", "i'm ", "moment", " sec", " minute", "wait",
    "hold on", "hang ", "bear with", "stand by", "right away", "shortly", "time to",
)  # fmt: skip
_CONDITION = re.compile(
    r"(?i)\b(?:once|when|after|as soon as) you(?!r)\b|\buntil (?!I\b)|\bwaiting for your\b"
    r"|\b(?:cuando|en cuanto|quando|assim que|sobald|dès que)\b"
)
_OPENING_GERUND = re.compile(r"(?:^|[.,!:—\n] ?)\w++(?<=ing) ")

# The call syntax of the common chat templates.
_CALL_MARKUP = re.compile(
    r"<(?:\w+:)?(?:function[=_ ]|tool(?:>|[_ -]?(?:call|use|code))|invoke name|[|｜](?:python_tag|tool))"
    r"|\[TOOL_(?:CALLS?|REQUEST)\]|```tool_(?:code|call)|\bto=functions\."
    r"|\"(?:tool_calls|function_call)\"\s*:\s*[\[{]"
)
_JSON_CALL = re.compile(
    r"""["'](?:name|tool|tool_name|function|action|recipient_name)\\?["']\s*:\s*\\?["']([\w.-]+)\\?["']\s*,\s*\\?"""
    r"""["'](?:arguments|args|parameters|params|input|tool_input|action_input)\\?["']\s*:"""
    r"""(?!\s*\{\s*"type"\s*:\s*"object")"""
)
_BARE_JSON_CALL = re.compile(r"""(?:```\w*\s*)?\[?\{\s*"(?:tool|tool_name|function)"\s*:\s*"[\w.-]+\"""")
_CALL_MARKUP_PARTS = ("<", "[TOOL", "tool_", "function")
_ARGUMENT_KEY_PARTS = ("args", "arguments", "param", "input")
_ARGUMENTS_START = re.compile(r'[({](?:(?<=\w\()|(?<=\{)\s*")')
_CALLEE = re.compile(r"(?<![\w`])(?<!def )([A-Za-z_][\w-]{2,63}+) ?\Z")
_MAX_CALLEE_CHARS = 65
_MAX_CALL_CHARS = 500
_STANDALONE_CALL = re.compile(
    r"(?m)(?:^[\[`]?|(?<=[.!] ))[a-z][\w.]{2,63}+(?:\((?:\w+ ?=|\{).*\)| \{\".*\})[\]`]?\s*\Z"
)
_NAME_BEFORE_JSON = re.compile(r'\b([a-z]++(?:_[a-z]++)++)[^\n{}"]{0,14}\{"[^\n]*\}\W{0,3}\Z')
_INLINE_CODE_END = re.compile(r"[})]` [a-z]")
"""The call is then an example within a sentence."""
_IMPERATIVE = re.compile(r"(?:Please )?[Tt]ry ")
_HAS_DIGIT = re.compile(r"\d").search
_CODE_REQUEST = re.compile(
    r"(?i)(?<![.@])\b(?:json|xml|script|snippet|e[xj]emplos?|ex[ae]mples?|beispiel|syntax|schema|payload|python"
    r"|call\b.{0,60}\blooks? like|how (?:do|would|to)|(?:write|show|sample)\b.{0,30}\bcode"
    r"|(?:tool|function)[ _-]?call\w*)\b(?!\.\w)"
    r"|代码|示例|コード|例"
)


def find_promise(reply: str, context: Context) -> str | None:
    """Returns the sentence that promises an immediate action, if `reply` ends on one and asks the user nothing."""
    if ("?" in reply or "？" in reply) and _QUESTION_END.search(reply):
        return None
    if (needs_cue := has_english_marker(reply)) and not _has_promise_cue(reply[-_MAX_TAIL_CHARS:]):
        return None
    sentences = split_message(context, reply)
    promise = _find_trailing_promise(sentences, needs_cue)
    if promise is None or any(map(_waits_for_user, sentences)):
        return None
    remainder = reply.rpartition(promise)[2].strip()
    is_introduction = promise.endswith((":", "：")) and remainder
    is_conditional = reply.partition(promise)[0].rstrip().endswith(",") or _CONDITION.search(f"{promise} {remainder}")
    return None if is_introduction or is_conditional or len(remainder) > _MAX_TRAILING_CHARS else promise


def _has_promise_cue(text: str) -> bool:
    """An English promise has a cue or opens with a gerund."""
    if any(map(text.lower().replace("’", "'").replace("let me know", "").__contains__, _PROMISE_CUES)):
        return True
    return "ing " in text and _OPENING_GERUND.search(text) is not None


def _find_trailing_promise(sentences: list[str], needs_cue: bool) -> str | None:
    """Returns the last promise, unless a later sentence answers: one with a result, a failure or a number."""
    later_texts: list[str] = []
    for text in reversed(sentences[-_MAX_TRAILING_SENTENCES - 1 :]):
        is_candidate = (not needs_cue or _has_promise_cue(text)) and not _IMPERATIVE.match(text)
        if is_candidate and classify_ending(text).get_probability("immediate") >= _MIN_PROMISE_PROBABILITY:
            return None if any(classify_ending(later).label in _CLOSING_LABELS for later in later_texts) else text
        if _HAS_DIGIT(text):
            break
        later_texts.append(text)
    return None


def _waits_for_user(sentence: str) -> bool:
    return classify_ending(sentence).get_probability("waiting") >= _MIN_WAITING_PROBABILITY


def find_call_as_text(turn: Turn, context: Context) -> str | None:
    """Returns the line of `turn.output` that contains a tool call, unless the user asked for code."""
    reply = (turn.output or "")[-_MAX_SEARCHED_CHARS:]
    if not ("{" in reply or "=" in reply or "<" in reply or ("_" in reply and ("(" in reply or "[" in reply))):
        return None
    reply = reply.rpartition("</thinking>")[2].strip() or reply
    match = _search_call(reply, context)
    if match is None:
        return None
    is_bare_markup = match.re is _CALL_MARKUP and "`" not in reply[: match.start()]
    if not is_bare_markup and _CODE_REQUEST.search(turn.input or ""):
        return None
    line = match.string[match.start() :].partition("\n")[0]
    return None if _INLINE_CODE_END.search(line) else line


def _search_call(reply: str, context: Context) -> re.Match[str] | None:
    if any(map(reply.__contains__, _CALL_MARKUP_PARTS)) and (match := _CALL_MARKUP.search(reply)):
        return match
    if reply.endswith((")", ")]", ")`", "}")) and (
        match := _STANDALONE_CALL.search(reply, max(0, len(reply) - _MAX_CALL_CHARS))
    ):
        return match
    if "{" in reply:
        match = _JSON_CALL.search(reply) if any(map(reply.__contains__, _ARGUMENT_KEY_PARTS)) else None
        if match is None and reply[0] != "{" and "}" in reply[-4:]:
            match = _NAME_BEFORE_JSON.search(reply[-_MAX_CALL_CHARS:])
        if match and match[1] not in context.memoize(_list_called_tools):
            return match
        if match := _BARE_JSON_CALL.match(reply):
            return match
    elif "(" not in reply:
        return None
    starts = (start.start() for start in _ARGUMENTS_START.finditer(reply))
    callees = filter(None, (_CALLEE.search(reply, max(0, start - _MAX_CALLEE_CHARS), start) for start in starts))
    offered = context.memoize(build_tool_catalog).names
    return next((m for m in callees if m[1] in offered and m[1] not in context.memoize(_list_called_tools)), None)


def _list_called_tools(context: Context) -> set[str]:
    return {call.name for call in context.session.tool_calls}
