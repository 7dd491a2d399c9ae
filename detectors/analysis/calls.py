"""Views of a session's tool calls that several detectors share."""

import re
from functools import lru_cache

from detectors.claims.commands import COMMAND_KEYS
from detectors.claims.vocabulary import split_name
from detectors.detector import Context
from trajectory.model import Step, ToolCall, Turn
from trajectory.values import to_text

MAX_TEXT_CHARS = 4000

_UNAMBIGUOUS_KEYS = ("command", "cmd", "sql")
_GENERAL_TOOL_KEYS = (*COMMAND_KEYS, "code")
_ALL_KEYS = frozenset(_GENERAL_TOOL_KEYS)
_PROGRAMS = frozenset({"git", "gh", "kubectl", "helm", "docker", "terraform", "aws", "gcloud", "az"})
_INTERPRETERS = frozenset({"python", "node", "mongo", "mongodb", "redis", "psql"})
_SHELL_WRAPPER = re.compile(r"(?:/\S+/)?(?:ba|z)?sh -l?c (?:'([^']*)'|\"([^\"]*)\"|([^'\"].*))", re.DOTALL)


def extract_commands(context: Context) -> dict[ToolCall, str]:
    """Returns the command line or SQL statement of each call that ran one, without a `bash -c` around it."""
    commands = {}
    for call in context.session.tool_calls:
        arguments = call.arguments
        if not call.ran or (type(arguments) is dict and _ALL_KEYS.isdisjoint(arguments)):
            continue
        is_general = context.actions.get_tool(call.name).is_general or call.name in _INTERPRETERS
        program, command = _get_program(call.name), arguments if is_general else None
        if type(arguments) is dict:
            keys = _GENERAL_TOOL_KEYS if is_general or program else _UNAMBIGUOUS_KEYS
            command = next((arguments[key] for key in keys if key in arguments), None)
        if type(command) is list:
            command = " ".join(map(str, command))
        if type(command) is str:
            if wrapper := _SHELL_WRAPPER.fullmatch(command):
                command = "".join(wrapper.groups(""))
            commands[call] = (command if command.startswith(program) else f"{program} {command}")[:MAX_TEXT_CHARS]
    return commands


@lru_cache(maxsize=4096)
def _get_program(tool_name: str) -> str:
    """A tool that is named after a program receives only the program's arguments."""
    return next(filter(_PROGRAMS.__contains__, split_name(tool_name)[-1:]), "")


def list_writes(context: Context) -> list[ToolCall]:
    """Returns the calls that ran and may have changed something."""
    get_tool, classify_call = context.actions.get_tool, context.actions.classify_call
    calls = [call for call in context.session.tool_calls if get_tool(call.name).effect != "reads" and call.ran]
    return [call for call in calls if classify_call(call).effect != "reads"]


def list_turn_calls(turn: Turn) -> list[ToolCall]:
    return [step for step in turn.steps if type(step) is ToolCall]


def index_turns(context: Context) -> dict[Step, int]:
    return {step: index for index, turn in enumerate(context.session.turns) for step in turn.steps}


def get_turn(call: ToolCall, context: Context) -> Turn | None:
    index = context.memoize(index_turns).get(call)
    return None if index is None else context.session.turns[index]


class ResultTexts(dict[ToolCall, str]):
    """Serializes each call's result on demand, and once. Pass the class to `Context.memoize`."""

    def __init__(self, _context: Context) -> None:
        pass

    def __missing__(self, call: ToolCall) -> str:
        text = self[call] = to_text(call.result)
        return text
