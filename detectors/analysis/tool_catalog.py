"""Matches tool calls to the definitions that the model was offered, and finds calls to unknown tools."""

import re
from dataclasses import dataclass, field

from detectors.analysis.causes import format_error
from detectors.detector import Context
from trajectory.messages import ToolDefinition
from trajectory.model import ModelCall, Session, ToolCall

UNKNOWN_TOOL = "an unknown tool"

HANDOFF_TOOL = re.compile(r"(?i)transfer_?(?:back_?)?to|hand_?(?:off|over)|escalate")
"""The names of tools that pass the conversation on. Frameworks often leave them out of the definitions."""

_MAX_RESULT_CHARS = 300
_NO_SUCH_TOOL = re.compile(
    r"(?i)(?:unknown|invalid|unavailable|no such|unrecogni[sz]ed) (?:tool|function)(?! (?:arg|input|param|call|out))"
    r"|NoSuchTool|is not a valid tool|no (?:tool|function) (?:named|with name)"
    r"|\b(?:tool|function):? (?:[\w.'\"`-]+ )?(?:(?:is |was )?not (?:found|registered)|does not exist)"
)


@dataclass(slots=True)
class ToolCatalog:
    definitions: dict[ToolCall, ToolDefinition] = field(default_factory=dict)
    unknown_calls: dict[ToolCall, None] = field(default_factory=dict)
    """Calls to tools that do not exist, in order."""
    names: set[str] = field(default_factory=set)
    """The names of all tools offered to any model."""


def build_tool_catalog(context: Context) -> ToolCatalog:
    session, catalog = context.session, ToolCatalog()
    definitions_by_caller = _index_definitions(session.model_calls, catalog.names)
    for call in session.tool_calls:
        requester = call.requested_by
        offered = definitions_by_caller.get(requester if requester is not None else call.within)
        if definition := (offered and offered.get(call.name)) or call.definition:
            catalog.definitions[call] = definition
        elif _is_rejected_as_unknown(call) or (offered and _is_unoffered(call, catalog.names, session)):
            catalog.unknown_calls[call] = None
    return catalog


def _index_definitions(calls: list[ModelCall], names: set[str]) -> dict[object, dict[str, ToolDefinition]]:
    """Returns the tools by name for each model call, and the latest for each `within`.

    Some instrumentations record the definitions only on the first call.
    """
    definitions_by_caller: dict[object, dict[str, ToolDefinition]] = {}
    by_identity: dict[int, dict[str, ToolDefinition]] = {}  # Calls share their tools, which may be thousands.
    for call in calls:
        if call.tools:
            if (offered := by_identity.get(id(call.tools))) is None:
                offered = by_identity[id(call.tools)] = {tool.name: tool for tool in call.tools}
                names.update(offered)
            definitions_by_caller[call] = definitions_by_caller[call.within] = offered
        elif call.within in definitions_by_caller:
            definitions_by_caller[call] = definitions_by_caller[call.within]
    return definitions_by_caller


def _is_rejected_as_unknown(call: ToolCall) -> bool:
    """Whether the framework reported that it has no tool named `call.name`."""
    if call.error is not None:
        error_text = format_error(call.error)
        return call.name in error_text and _NO_SUCH_TOOL.search(error_text) is not None
    result_text = call.result[:_MAX_RESULT_CHARS] if type(call.result) is str else ""
    return call.name in result_text and _NO_SUCH_TOOL.match(result_text) is not None


def _is_unoffered(call: ToolCall, offered_names: set[str], session: Session) -> bool:
    requester = call.requested_by
    if requester is None or HANDOFF_TOOL.match(
        call.name
    ):  # The app's own code may call tools that no model is offered.
        return False
    if "input" in requester.gaps:  # The tool's definition may be what was dropped.
        return False
    may_have_been_offered = call.name in offered_names or "earlier_turns" in session.turns[0].gaps
    return call.failed or not call.ran or (bool(requester.tools) and not may_have_been_offered)


def get_public_name(tool: str, context: Context) -> str:
    """Returns a name that is safe in a summary or subject. An unknown tool's name is model output, and is replaced."""
    return tool if tool in context.memoize(_list_known_tools) else UNKNOWN_TOOL


def _list_known_tools(context: Context) -> set[str]:
    catalog = context.memoize(build_tool_catalog)
    executed_names = {
        call.name for call in context.session.tool_calls if call.ran and call not in catalog.unknown_calls
    }
    return catalog.names | executed_names
