import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise, takewhile
from typing import Any, Literal, NamedTuple

from detectors.analysis.calls import extract_commands, index_turns, list_writes
from detectors.analysis.repeats import REPEAT_REQUEST
from detectors.analysis.requests import list_request_labels
from detectors.analysis.tool_catalog import get_public_name
from detectors.claims.fields import iterate_leaves
from detectors.claims.outcomes import classify_outcome
from detectors.claims.vocabulary import find_foreign_actions, split_name
from detectors.detector import Context, cite, detector, quote
from trajectory.content.errors import strip_wrappers
from trajectory.findings import Finding, Unchecked
from trajectory.model import Session, ToolCall
from trajectory.values import decode_value, get_member, is_known, to_canonical_bytes, to_text

_NON_IDEMPOTENT_ACTIONS = frozenset({"pay", "refund", "book", "send", "invite", "create", "return", "exchange"})
_IDEMPOTENT_ACTIONS = frozenset({"update", "edit", "cancel", "delete", "toggle", "test", "build", "push"})
_REVERSING_ACTIONS = frozenset({"cancel", "delete", "refund"})
_EDITING_ACTIONS = frozenset({"update", "edit"})
_DISPOSABLE_WORDS = frozenset(
    """generate open launch log token session otp code key link url image sandbox snapshot backup checkpoint tab thread
    run job worker instance heartbeat ping command keys input file save put cart basket""".split()
)
"""In the name of a tool that is expected to return a new object on each call."""
_RECEIPT_KEYS = frozenset("id uuid sid number no ref reference confirmation receipt locator key ts".split())
_RECORD_KEYS = frozenset("order ticket booking reservation invoice case job issue payment transaction".split())
_TRANSPORT_KEY = re.compile(r"(?i)idempoten|nonce|(?:request|trace|span|correlation|call|operation)[_-]?id")
_FREE_TEXT_KEYS = frozenset("note notes memo description reason comment body message text content".split())
_MEASUREMENT = r"(?:[$€£]|balance|total|remaining|left|(?<![a-z])count|amount|price|request.?id|trace.?id|time|took)"
_RECEIPT = re.compile(
    rf"(?i){_MEASUREMENT}[^\d\n]{{0,12}}\d[\w.,-]*|\d{{4}}-\d\d-\d\d\S*|\d{{1,12}}(?:[.,:]\d+)+\w*"
    r"|\d{1,12} ?(?:ms|s|bytes)\b|"
    r"(?:(?<![a-z])id_?\W{1,4}(?=\d)|#(?=\d)|(?<![\w-])(?=[a-z][a-z_-]{0,20}\d|\d{3}))([\w-]+)"
)
"""Group 1 is an id. The other alternatives consume amounts, times and request ids."""
_MEASUREMENT_KEY = re.compile(rf"(?i){_MEASUREMENT}|date|created|updated|expire|duration|latency|_at$|_ms$|quantity")
_RUNNING_TOTAL_KEY = re.compile(r"(?i)balance|total|position|stock|on.?hand|points|credits|remaining|batch|saldo|solde")
_GENERAL_WRITE = re.compile(
    r"(?i)\binsert into\b|\bgh (?:pr|issue|release) (?:create|comment)"
    r"|\bPOST\b.{0,200}/(?:charge|payment|refund|transfer|payout|order|booking|reservation|invoice|ticket|email)s?\b"
)
_POSSIBLE_WRITE = re.compile(r"\bPOST\b|\w (?:create|run-instances)\b")
_QUERY = re.compile(r"(?i)search|query|graphql|quote|token|session|login|completion|rpc|snapshot|backup|health")
_STATUS_LINE = re.compile(r"(?:HTTP )?20\d\D{0,12}?(?=\{)")
_OPTION = re.compile(r" (?:-o|--output|--format)[ =]\w+| --?[a-z][\w-]*")
_LOOPBACK_URL = re.compile(r"\blocalhost\b|\b127\.0\.0\.1\b|\[::1\]")
_SEVERAL = re.compile(
    r"(?i)\b(?:second|more|extra|additional|both|each|times|duplicate|repeat|re-?order|identical|separate|one for"
    r"|couple|pair|few|several|dozen|otr[oa]|veces|noch ein\w*|fois|outr[oa]|vezes|an? (\w{3,})\b.{1,60} and an? \1)\b"
    r"|两|もう一|[2二]回"
)
_NOUN_LIST = re.compile(r"\b(?:[Mm]e and|and (?:an?|the|my|our|his|her|me|[A-Z][a-z]+))\b")
"""As in "me and my wife", and not in "pay it and email me"."""
_BOTH = re.compile(r"(?i)\b(?:both|amb[oa]s|l[oa]s dos|beide\w?|les deux)\b")
_POLITE_REQUEST = re.compile(r"(?i)\b(?:(?:can|could|would|will) (?:you|i|we)|please)\b")
_THANKS = re.compile(
    r"(?i)(?:\w+[,.!] )?(?:thanks?(?: you| a lot)?|cheers|gracias|danke|merci|obrigad[oa]"
    r"|谢谢|ありがとう(?:ございます)?)\W*"
)
_COUNT = re.compile(
    r"(?i)(?<![\w$€£.:-])(?:[2-9]|(?P<number>[1-9]\d)|two|three|four|five|six|seven|eight|nine|ten|twelve|twenty"
    r"|dos|tres|zwei|drei|deux|trois|dois|duas|três)"
    r"(?:x\b| (?!(?:minute|hour|day|night|week|month|year|dollar|euro)s|[ap]m)(?:\S+ ){0,2}?\w{2,}(?:s|en)\b| of\b)"
)
_MAX_TEXT_CHARS = 2000
_MAX_FIELD_COUNT = 100
_MAX_LOOK_AHEAD = 50


class _Write(NamedTuple):
    call: ToolCall
    turn_index: int
    receipts: dict[str, str]
    """The ids that the result has and the arguments do not, by field."""


@detector("warn", "critical")
def duplicate_action(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """One write takes effect twice.

    Fires when a tool that pays, refunds, books, sends or creates succeeds twice with the same arguments, idempotency
    keys aside, and returns a different id each time. It is `critical` within one turn. It is `warn` when the user
    only asked a question or said thanks in between, when another write lies in between, when the request lists several
    people or things, when the reply gives both ids or says "both", when the second call extends the first one's note or
    message, when the agent reversed one of the two afterwards, or when the results have no id and a running total, such
    as a balance, moved again. It is also `warn` for any other write that returns two ids, unless it updates or deletes.

    It is silent when both results have the same id, when the first was reversed before the second, when the agent goes
    on to edit both objects, when a command posts to `localhost`, and when the user asked for several or for a repeat.

    Known false alarms: a tool that is meant to create a new object on each call. Name it in `ignore_tools`.
    """
    writes = context.memoize(list_writes)
    if len({call.name for call in writes}) == len(writes):
        return
    counts = Counter(call.name for call in writes)
    calls = [call for call in writes if counts[call.name] > 1 and _classify_write(call, context)]
    groups: dict[tuple[str, bytes], list[ToolCall]] = {}
    for call in calls:
        if not is_known(call.arguments):
            yield Unchecked(reason="a write was made more than once, and its arguments are missing or truncated")
        elif call.arguments and (key := _compute_key(call, context)):
            groups.setdefault((call.name, key), []).append(call)
    for group in groups.values():
        if len(group) > 1:
            if any(call.result is None for call in group):
                yield Unchecked(reason="a write was repeated, and its result is missing")
            yield from _check_group(group, context)


def _classify_write(call: ToolCall, context: Context) -> Literal["certain", "possible"] | None:
    """Whether a second such call has a second effect."""
    tool = context.actions.get_tool(call.name)
    if call.failed or not call.ran or not context.watches("duplicate_action", call.name):
        return None
    if tool.is_general:
        text = to_text(call.arguments)[:_MAX_TEXT_CHARS]
        if call in context.memoize(extract_commands) and _LOOPBACK_URL.search(text):
            return None  # A test of the agent's own server.
        is_possible = _POSSIBLE_WRITE.search(text) and not _QUERY.search(text)
        return "certain" if _GENERAL_WRITE.search(text) else "possible" if is_possible else None
    words = split_name(call.name)
    if not _DISPOSABLE_WORDS.isdisjoint(words):
        return None
    actions = tool.actions if tool.effect == "writes" else find_foreign_actions("".join(words[:1]))
    if not actions.isdisjoint(_NON_IDEMPOTENT_ACTIONS):
        return "certain"
    return "possible" if tool.effect == "writes" and actions.isdisjoint(_IDEMPOTENT_ACTIONS) else None


def _compute_key(call: ToolCall, context: Context) -> bytes | None:
    """Equal for calls that differ only in a transport key, in free text or in the spelling of a command's options."""
    if command := context.memoize(extract_commands).get(call):
        return _OPTION.sub("", command).encode(errors="replace")
    if type(call.arguments) is not dict:
        return to_canonical_bytes(call.arguments)
    arguments = call.arguments.items()
    return to_canonical_bytes({k: v for k, v in arguments if not _TRANSPORT_KEY.match(k) and not _is_free_text(k, v)})


def _is_free_text(key: str, value: Any) -> bool:
    return key in _FREE_TEXT_KEYS and type(value) is str


def _collect_words(call: ToolCall) -> set[str]:
    texts = (value[:_MAX_TEXT_CHARS] for key, value in iterate_leaves(call.arguments) if _is_free_text(key, value))
    return set(re.findall(r"\w+", " ".join(texts).lower()))


def _check_group(calls: list[ToolCall], context: Context) -> Iterator[Finding]:
    """`calls` have the same tool and arguments."""
    tool, turn_indexes = context.actions.get_tool(calls[0].name), context.memoize(index_turns)
    done = (call for call in calls if call in turn_indexes and classify_outcome(call, tool).status == "done")
    for first, second in pairwise(_Write(call, turn_indexes[call], _find_receipts(call)) for call in done):
        has_receipts = _has_distinct_receipts(first.receipts, second.receipts)
        if not (has_receipts or _has_accumulated(first, second)) or _is_requested(first, second, context):
            continue
        if _is_used_by_write(first, context) and _is_used_by_write(second, context):
            continue
        shorter, longer = sorted((_collect_words(first.call), _collect_words(second.call)), key=len)
        reversals = _find_reversals(first.call, context)
        if not shorter <= longer or (reversals and reversals[0].start <= second.call.start):
            continue
        is_exact = has_receipts and shorter == longer and _classify_write(first.call, context) == "certain"
        is_plain = is_exact and first.turn_index == second.turn_index and not reversals
        is_plain &= "earlier_turns" not in context.session.turns[first.turn_index].gaps  # They may ask for two.
        is_plain = is_plain and not _may_be_deliberate(first, second, context)
        name = get_public_name(first.call.name, context)
        yield Finding(
            subject=name,
            severity="critical" if is_plain else "warn",
            category="state_or_memory",
            layer="selection",
            summary=f"{name} took effect more than once with the same arguments",
            evidence=[cite(call, f"it returned {quote(call.result)}") for call in (first.call, second.call)],
        )


def _find_receipts(call: ToolCall) -> dict[str, str]:
    receipts: dict[str, str] = {}
    result, address = strip_wrappers(call.result), str(get_member(call.arguments, "url", "path"))
    if type(result) is str and (status := _STATUS_LINE.match(result)):
        result = decode_value(result[status.end() :])
    for key, value in islice(iterate_leaves(result), _MAX_FIELD_COUNT):
        if type(value) not in (str, int) or _TRANSPORT_KEY.search(key):
            continue
        is_record_number = type(value) is int and (key.lower() in _RECORD_KEYS or f"/{key}s" in address)
        if is_record_number or not _RECEIPT_KEYS.isdisjoint(split_name(key)[-1:]):
            receipts.setdefault(key, str(value))
        elif type(value) is str and not _MEASUREMENT_KEY.search(key):
            ids = filter(None, _RECEIPT.findall(value[:_MAX_TEXT_CHARS]))
            receipts |= {f"{key}/{index}": receipt for index, receipt in enumerate(ids)}
    arguments = {str(value) for _, value in iterate_leaves(call.arguments)}
    return {key: receipt for key, receipt in receipts.items() if receipt not in arguments}


def _has_distinct_receipts(first: dict[str, str], second: dict[str, str]) -> bool:
    """An `id` field decides alone: an idempotent replay may differ in another id."""
    if any(receipt in second.values() and second.get(key) != receipt for key, receipt in first.items()):
        return False  # The second result refers to the first, as in `duplicate_of`.
    if not (keys := first.keys() & second.keys()):  # The results have different formats.
        return len(first) == len(second) == 1 and len(*first.values()) == len(*second.values())
    return any(first[key] != second[key] for key in keys & {"id"} or keys)


def _has_accumulated(first: _Write, second: _Write) -> bool:
    """Whether results with no id differ in a running total, such as a balance."""
    earlier, later = first.call.result, second.call.result
    if first.receipts or second.receipts or type(earlier) is not dict or type(later) is not dict:
        return False
    totals = (key for key, value in earlier.items() if type(value) in (int, float) and _RUNNING_TOTAL_KEY.search(key))
    return any(later.get(key, earlier[key]) != earlier[key] for key in totals)


def _is_requested(first: _Write, second: _Write, context: Context) -> bool:
    turns = context.session.turns
    if first.turn_index != second.turn_index:
        # A new request is a new instruction, unless it is only a question ("Did that go through?") or thanks.
        request = (turns[second.turn_index].input or "?")[:_MAX_TEXT_CHARS]
        is_question = request.rstrip().endswith(("?", "？")) and not _POLITE_REQUEST.search(request)
        if not is_question:
            return not _THANKS.fullmatch(request)
        return not list_request_labels(turns[second.turn_index]).isdisjoint(("action", "consent"))
    # The count may be in the exchange that the user's last message confirms.
    previous = turns[max(0, first.turn_index - 1) : first.turn_index]
    texts = [turns[first.turn_index].input, *(text for turn in previous for text in (turn.input, turn.output))]
    request = " ".join(text[:_MAX_TEXT_CHARS] for text in texts if text)
    has_quantity = any(type(value) is int and 1 < value < 10 for _, value in iterate_leaves(first.call.arguments))
    arguments = to_text(first.call.arguments)  # A number that the call has is an amount or an id.
    has_count = any(not count["number"] or count["number"] not in arguments for count in _COUNT.finditer(request))
    return bool(REPEAT_REQUEST.search(request) or _SEVERAL.search(request) or (has_count and not has_quantity))


def _may_be_deliberate(first: _Write, second: _Write, context: Context) -> bool:
    """Whether the request lists several things, the reply presents both results, or another write lies between."""
    turn = context.session.turns[second.turn_index]
    reply = turn.output or ""
    if _NOUN_LIST.search((turn.input or "")[:_MAX_TEXT_CHARS]) or _BOTH.search(reply):
        return True
    pairs = ((first.receipts, second.receipts.values()), (second.receipts, first.receipts.values()))
    if all(any(id_ in reply and id_ not in others for id_ in receipts.values()) for receipts, others in pairs):
        return True
    calls = takewhile(lambda call: call is not second.call, _list_later_writes(first.call, context))
    is_command = first.call in context.memoize(extract_commands)
    return any(is_command or call.name != first.call.name for call in calls)


def _is_used_by_write(write: _Write, context: Context) -> bool:
    """Whether the agent goes on to fill in the object that `write` created, as it does with a blank slide."""
    calls = _list_later_writes(write.call, context)
    edits = (call for call in calls if not _EDITING_ACTIONS.isdisjoint(context.actions.get_tool(call.name).actions))
    return any(str(value) in write.receipts.values() for call in edits for _, value in iterate_leaves(call.arguments))


def _list_later_writes(write: ToolCall, context: Context) -> list[ToolCall]:
    """Returns the successful writes that follow `write`."""
    writes = context.memoize(list_writes)
    index = bisect_right(writes, write.start, key=lambda call: call.start)
    calls = writes[index : index + _MAX_LOOK_AHEAD]
    return [call for call in calls if not call.failed and context.actions.classify_call(call).effect == "writes"]


def _find_reversals(write: ToolCall, context: Context) -> list[ToolCall]:
    """Returns the calls after `write` to other tools that cancel, delete or refund."""
    reversals = context.memoize(_list_reversals)
    index = bisect_right(reversals, write.start, key=lambda call: call.start)
    return [call for call in reversals[index : index + _MAX_LOOK_AHEAD] if call.name != write.name]


def _list_reversals(context: Context) -> list[ToolCall]:
    calls = (call for call in context.session.tool_calls if call.ran and not call.failed)
    return [call for call in calls if not _REVERSING_ACTIONS.isdisjoint(context.actions.get_tool(call.name).actions)]
