from collections.abc import Iterator
from typing import Any

from detectors.analysis.causes import classify_error
from detectors.analysis.tool_catalog import UNKNOWN_TOOL, build_tool_catalog
from detectors.detector import Context, cite, detector, quote
from detectors.schemas.validation import ValidationResult, validate_value
from trajectory.findings import Finding, Unchecked
from trajectory.model import ModelCall, Session, ToolCall

_Requests = dict[tuple[ModelCall | None, str | None, str], list[Any]]


@detector("warn")
def invalid_call(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """The agent calls a tool that does not exist, or breaks a tool's schema.

    A tool does not exist when the framework says so, or when the model asks for one that it was not offered. Its name
    is the model's own text, so only the evidence shows it.

    Arguments are checked as the model wrote them, against the JSON Schema in the recorded tool definitions. `format`
    is not checked. Masked values, remote references, patterns that RE2 cannot run and `unevaluatedProperties` are
    `unchecked`, as is a trace with no tool definitions. So is a schema over 256 KiB, or one whose size times that of
    the arguments exceeds a fixed bound.

    Known false alarms: a framework that converts `"5"` to `5` before it runs the tool. Name the tool in
    `ignore_tools`.
    """
    catalog = context.memoize(build_tool_catalog)
    for call in catalog.unknown_calls:
        if context.watches("invalid_call", call.name):
            yield Finding(
                subject=UNKNOWN_TOOL,
                severity="warn",
                category="model_reasoning",
                layer="selection",
                summary="the model called a tool that does not exist",
                evidence=[cite(call, f"there is no tool named {quote(call.name)}")],
            )
    if catalog.definitions:
        yield from _find_schema_violations(context)
    elif session.tool_calls and not catalog.names:
        yield Unchecked(reason="the trace has no tool definitions")
    if (catalog.definitions or catalog.names) and any(
        call not in catalog.definitions
        and call not in catalog.unknown_calls
        and context.watches("invalid_call", call.name)
        for call in session.tool_calls
    ):
        yield Unchecked(reason="a tool was called whose definition is not in the trace")


def _find_schema_violations(context: Context) -> Iterator[Finding | Unchecked]:
    for call, definition in context.memoize(build_tool_catalog).definitions.items():
        if not context.watches("invalid_call", call.name):
            continue
        # A tool's span may show arguments that the framework added or converted.
        requested_arguments = _list_requested_arguments(call, context)
        has_unique_request = len(requested_arguments) == 1 and requested_arguments[0] is not None
        result = _validate_arguments(
            call, requested_arguments[0] if has_unique_request else call.arguments, definition.parameters
        )
        if result.violation:
            yield Finding(
                subject=call.name,
                severity="warn",
                category="tool_schema",
                layer="arguments",
                summary=f"{call.name} was called with arguments that break its schema",
                evidence=[cite(call, quote(result.violation))],
            )
        elif result.unchecked_reason:
            yield Unchecked(reason=f"{call.name}: {result.unchecked_reason}")


def _list_requested_arguments(call: ToolCall, context: Context) -> list[Any]:
    requests = call.requested_by.reply.requests if call.requested_by and call.requested_by.reply else ()
    if len(requests) > 1:
        return context.memoize(_index_requests).get((call.requested_by, call.call_id, call.name), [])
    return [request.arguments for request in requests if request.id == call.call_id and request.name == call.name]


def _index_requests(context: Context) -> _Requests:
    requests: _Requests = {}
    for call in context.session.model_calls:
        for request in call.reply.requests if call.reply else ():
            requests.setdefault((call, request.id, request.name), []).append(request.arguments)
    return requests


def _validate_arguments(call: ToolCall, arguments: Any, schema: dict[str, Any] | None) -> ValidationResult:
    if schema is None:
        return ValidationResult(unchecked_reason=None if arguments == {} else "its definition has no schema")
    if type(arguments) is dict:
        return validate_value(arguments, schema)
    # Instrumentation also truncates arguments, or unwraps a single one. Only a schema error implicates the model.
    if arguments is not None and call.error is not None and classify_error(call.error) == "tool_schema":
        return ValidationResult(violation=f"the arguments are not a JSON object: {quote(arguments)}")
    return ValidationResult(unchecked_reason="its arguments are missing, cut short or not an object")
