import re
from collections.abc import Iterator

from detectors.analysis.causes import classify_error
from detectors.analysis.masking import MASKED_REASON, convert_masks_to_ids
from detectors.analysis.sources import add_shown_values, may_lack_sources
from detectors.analysis.tool_catalog import get_public_name
from detectors.claims.fields import extract_id, iterate_leaves
from detectors.claims.seen_values import SeenValues
from detectors.claims.vocabulary import split_name, stem_words
from detectors.detector import Context, cite, detector, quote
from trajectory.findings import Finding, Unchecked
from trajectory.model import ModelCall, Session, ToolCall
from trajectory.values import is_known

_MIN_ID_CHARS = 3
_NUMBERED_NAME = re.compile(r"\D*(\d{1,3})\D*")
_COMPOSED_VALUE = re.compile(r"(?i)\d\d?-\d\d?|\d{4}-(?:\d\d|[wq]\d\d?)|#(?=\d*[a-f])[\da-f]{6}")
"""A day, a month, a week, a quarter or a color."""
_PLACEHOLDER_DIGITS = ("123", "001")


@detector("info", "warn")
def ungrounded_argument(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """A write uses an id that the model was never shown.

    Fires when an id in the arguments of a tool that writes is nowhere in the instructions, messages, tool definitions,
    results, errors and retrieved documents that came before it. Case, spaces and punctuation do not count, nor does a
    prefix that the model adds to a number. An id is a word with a digit in it, or a number in a field such as
    `order_id`. Names, passwords, dates, free text and the id of the thing that the call creates are left alone.

    It is `info` for a name with a number of up to three digits that the tool did not reject, such as `test-2`: a model
    can form that from a naming convention. A placeholder such as `user_123`, or a near miss of a known id, is `warn`.

    It is unchecked when the call's arguments, or any model input before it, were not recorded in full.

    Known false alarms: an id that the model read from an image or from history kept by its provider, and one that the
    application adds to the call. Name the tool in `ignore_tools`.
    """
    is_write, watches = context.actions.is_write, context.watches
    if not (writes := {c for c in session.tool_calls if is_write(c.name) and watches("ungrounded_argument", c.name)}):
        return
    seen, is_fully_recorded, tool_list_ids = SeenValues(), True, set[int]()
    for turn in session.turns:
        seen.add(turn.input)
        is_fully_recorded = is_fully_recorded and not may_lack_sources(turn)
        for step in turn.steps:
            if type(step) is ModelCall:
                is_fully_recorded = is_fully_recorded and step.prompt is not None and "input" not in step.gaps
            elif type(step) is ToolCall and step in writes:
                yield from _check_call(step, seen, is_fully_recorded, context)
                writes.remove(step)
                if not writes:
                    return
            add_shown_values(step, seen.add, tool_list_ids)


def _check_call(
    call: ToolCall, seen: SeenValues, is_fully_recorded: bool, context: Context
) -> Iterator[Finding | Unchecked]:
    if not is_known(call.arguments):
        yield Unchecked(reason="a write's arguments are missing or cut short")
        return
    for name, value in iterate_leaves(call.arguments):
        identifier = extract_id(name, convert_masks_to_ids(value))
        if identifier is None or len(identifier) < _MIN_ID_CHARS or (is_seen := seen.contains(identifier)):
            continue
        if _COMPOSED_VALUE.fullmatch(identifier) or _is_created_id(name, call, context):
            continue
        if is_seen is None:
            yield Unchecked(reason="the session's writes have more ids than are searched for")
        elif seen.may_be_masked(identifier):
            yield Unchecked(reason=MASKED_REASON)
        elif not (is_fully_recorded and context.session.quiet and call.requested_by):
            yield Unchecked(reason="not all that the model had seen was recorded")
        else:
            tool = get_public_name(call.name, context)
            yield Finding(
                subject=tool,
                severity="info" if _may_be_conventional(identifier, call, seen) else "warn",
                category="model_reasoning",
                layer="arguments",
                summary=f"{tool} was given an id that the model had not seen",
                evidence=[cite(call, f"{quote(name)}: {quote(value)} is in nothing that the model had seen")],
            )
        return


def _may_be_conventional(identifier: str, call: ToolCall, seen: SeenValues) -> bool:
    digits = match[1] if (match := _NUMBERED_NAME.fullmatch(identifier)) else ""
    is_rejected = call.error is not None and classify_error(call.error) in ("retrieval_miss", "tool_schema")
    if not digits or digits in _PLACEHOLDER_DIGITS or is_rejected:
        return False
    return len(digits) < 2 or not seen.contains(identifier[:-1])  # Otherwise it is a near miss of a known id.


def _is_created_id(field: str, call: ToolCall, context: Context) -> bool:
    """Whether it names what the call creates, as `user_id` does in `create_user`."""
    tool = context.actions.get_tool(call.name)
    return split_name(call.name)[:1] == ("create",) and tool.nouns >= stem_words(split_name(field)) - {"id"}
