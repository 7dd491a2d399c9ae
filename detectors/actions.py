"""What a tool does, from its name, its command line and the `actions` configuration."""

from functools import lru_cache
from typing import Literal

import msgspec
from msgspec.structs import replace

from detectors.claims.commands import (
    COMMAND_KEYS,
    OPERATION_KEYS,
    SQL_WRITE,
    SUBCOMMAND_PROGRAMS,
    UNKNOWN_COMMAND,
    classify_command_line,
)
from detectors.claims.vocabulary import (
    NO_ACTIONS,
    WORDS,
    find_foreign_actions,
    find_verb_actions,
    list_keywords,
    split_name,
    stem_words,
)
from detectors.text.classifier import load_classifier
from detectors.text.features import tokenize
from sidelong_common.settings import Settings
from trajectory.model import ToolCall
from trajectory.selector import matches_any_name
from trajectory.values import get_member

CHECK_ACTIONS = frozenset({"test", "build"})
STATELESS_ACTIONS = frozenset({"test", "download", "login"})
"""A reply can claim these, but they change no record."""

_MAX_OPERATION_CHARS = 40
_READ_STEMS = stem_words(WORDS.read_verbs)
_MIN_NAME_CHARS = 4
_MIN_EFFECT_CONFIDENCE = 0.7
_INFINITIVE_SUFFIXES = ("ar", "er", "ir", "en", "re")
_POSSIBLE_WRITE_VERBS = frozenset({"track", "load", "convert", "update", "replace"})
"""In a look-up's name, as in `track_expense` or `find_replace`."""
_EXECUTION_VERBS = ("run", "execute", "do", "perform", "trigger", "start")


class ActionSettings(Settings, frozen=True):
    writes: tuple[str, ...] = ()
    """Names or globs of tools that change something, whatever their names suggest."""
    reads: tuple[str, ...] = ()
    """Names or globs of tools that only read, whatever their names suggest."""
    claims: dict[str, tuple[str, ...]] = {}
    """For a tool or a glob, the words with which a reply says that it was done. Such a tool writes."""


class Tool(msgspec.Struct, frozen=True):
    effect: Literal["reads", "writes", "unknown"]
    actions: frozenset[str] = NO_ACTIONS
    """Classes of `claims/actions.toml`. Empty if the name has no known verb."""
    nouns: frozenset[str] = frozenset()
    """Stems of the name's words other than its verb."""
    stems: frozenset[str] = frozenset()
    """Stems of all the name's words."""
    is_general: bool = False
    """Whether its arguments determine what it does, as a shell's do."""
    is_command: bool = False
    """Whether its result is the output of a command line, a query or a request."""
    is_preparatory: bool = False
    """Whether it only prepares a purchase or a message, as a cart or a draft does."""
    is_verification: bool = False
    """Whether it may complete a call that waits for a code or an approval."""
    is_presumed: bool = False
    """Whether its name has no clear verb, so that `effect` is a guess."""
    is_declared: bool = False
    """Whether the configuration says that it writes."""
    keywords: frozenset[str] = frozenset()
    """Of the name, as `list_keywords` gives them."""


class Actions:
    def __init__(self, settings: ActionSettings) -> None:
        self._settings = settings
        self.get_tool = lru_cache(maxsize=4096)(self._classify_tool)
        self.declared_phrases = tuple(
            (tuple(tokenize(phrase)), _name_declared_action(glob))
            for glob, phrases in settings.claims.items()
            for phrase in phrases
        )

    def is_write(self, name: str) -> bool:
        return self.get_tool(name).effect == "writes"

    def classify_call(self, call: ToolCall) -> Tool:
        """Refines the tool by the call: a shell has its commands' actions, and a plural that returns a list reads."""
        tool = self.get_tool(call.name)
        is_unnamed = tool.effect != "reads" and not tool.actions
        if not tool.actions and type(operation := get_member(call.arguments, *OPERATION_KEYS)) is str:
            named = self.get_tool(operation[:_MAX_OPERATION_CHARS])
            if named.effect == "reads" and not named.actions:
                return named
            tool = replace(tool, effect="writes") if named.effect == "writes" and not tool.stems & _READ_STEMS else tool
        is_query = tool.effect == "reads" and "query" in call.name.lower()
        if is_query and SQL_WRITE.match(str(get_member(call.arguments, *COMMAND_KEYS))):
            tool = Tool("unknown", nouns=tool.nouns, is_general=True)
        if tool.is_general or (is_unnamed and get_member(call.arguments, "command", "cmd", "args")):
            return _classify_general_call(replace(tool, is_general=True, is_command=True), call)
        if tool.effect == "unknown" and type(call.result) is list and call.name.endswith("s"):
            return Tool("reads", nouns=tool.nouns)
        return tool

    def _classify_tool(self, name: str) -> Tool:
        tool = replace(_classify_name(split_name(name)), keywords=list_keywords(name))
        declared = {_name_declared_action(glob) for glob in self._settings.claims if matches_any_name([glob], [name])}
        if declared or matches_any_name(self._settings.writes, [name]):
            return replace(tool, effect="writes", actions=tool.actions | declared, is_declared=True)
        return Tool("reads", nouns=tool.nouns) if matches_any_name(self._settings.reads, [name]) else tool


def _classify_name(words: tuple[str, ...]) -> Tool:
    if (
        words[-1:] in (("query",), ("search",), ("lookup",))
        and words[0] not in _EXECUTION_VERBS
        and WORDS.general_nouns.isdisjoint(words[:-1])
        and words[0] not in ("save", "create", "delete", "update")
    ):
        return Tool("reads", nouns=stem_words(words[:-1]))
    if words[:1] in (("ask",), ("query",)) and words[-1] == "agent":
        return Tool("unknown", nouns=stem_words(words[1:]), is_general=True)
    actions_by_index = {index: find_verb_actions(words, index, words[index + 1 :]) for index in range(len(words))}
    verbs = [index for index, word in enumerate(words) if _is_verb(word, actions_by_index[index])]
    index = next((index for index in verbs if words[index] not in WORDS.ambiguous_verbs), None)
    is_phrasal = index is not None and words[index] in WORDS.read_verbs and bool(actions_by_index[index])
    if words and words[-1] in WORDS.read_nouns and (is_phrasal or (index is None and words[0] not in ("set", "log"))):
        return Tool("reads", nouns=stem_words(words), is_presumed=not is_phrasal)
    index = next(iter(verbs), None) if index is None else index
    verb, actions = ("", NO_ACTIONS) if index is None else (words[index], actions_by_index[index])
    nouns = stem_words(word for word in words if word != verb and word not in WORDS.function_words)
    tool = Tool("writes" if verb else "unknown", actions, nouns, stem_words(words))
    if not WORDS.preparatory_nouns.isdisjoint(words) and actions.isdisjoint(("book", "send", "pay")):
        tool = replace(tool, is_preparatory=True)
    if "edit" in actions or "editor" in words or ("update" in actions and not {"file", "patch"}.isdisjoint(words)):
        tool = replace(tool, actions=actions | {"edit"})
    is_code_entry = (
        verb in ("submit", "")
        and not {"code", "pin", "token"}.isdisjoint(words[1:])
        and words[0] in ("submit", "enter")
    )
    if is_code_entry or (
        not WORDS.verification_verbs.isdisjoint(words) and verb not in ("get", "send", "resend", "request")
    ):
        tool = replace(tool, is_verification=True)
    if "and" in words or "or" in words:
        return replace(tool, actions=actions.union(*actions_by_index.values()))
    is_general = not WORDS.general_nouns.isdisjoint(words) or words in (("run",), ("execute",))
    if is_general and not tool.actions and (not verb or verb in (*_EXECUTION_VERBS, "request")):
        return replace(tool, is_general=True)
    tool = _refine_tool(tool, verb, words)
    return _predict_effect(tool, words) if tool.effect == "unknown" and not verb else tool


def _predict_effect(tool: Tool, words: tuple[str, ...]) -> Tool:
    """For a name with no English verb."""
    prediction = load_classifier("tools").predict_tokens(words)
    if prediction.confidence < _MIN_EFFECT_CONFIDENCE or sum(map(len, words)) < _MIN_NAME_CHARS:
        return tool
    if prediction.label == "write":
        stated = [
            actions for word in words if word.endswith(_INFINITIVE_SUFFIXES) and (actions := find_foreign_actions(word))
        ]
        return replace(tool, effect="writes", actions=stated[0] if stated else NO_ACTIONS)
    return (
        replace(tool, effect="reads", is_presumed=True)
        if prediction.label == "read"
        else replace(tool, is_general=True)
    )


def _is_verb(word: str, actions: frozenset[str]) -> bool:
    is_inflected = word.endswith(("s", "ed")) and word not in WORDS.light_verbs  # `orders`, `scheduled`
    return word in WORDS.read_verbs or word in WORDS.light_verbs or (bool(actions) and not is_inflected)


def _refine_tool(tool: Tool, verb: str, words: tuple[str, ...]) -> Tool:
    if verb == "transfer" and words[words.index(verb) + 1 :][:1] == ("to",) and not _names_account(words):
        return replace(tool, actions=frozenset({"handoff"}))
    if verb == "transfer" and not _names_account(words) and tool.nouns.isdisjoint(("fund", "mon", "mone")):
        return replace(tool, actions=tool.actions | {"update"})
    if verb in _EXECUTION_VERBS or not verb:
        checks = NO_ACTIONS.union(*(find_verb_actions(words, index, ()) for index in range(len(words)))) & CHECK_ACTIONS
        tool = replace(tool, actions=tool.actions | checks, is_command=bool(checks))
    if tool.actions and tool.actions <= STATELESS_ACTIONS:
        return replace(tool, effect="reads")
    if not tool.actions and (verb in WORDS.read_verbs or (not verb and tool.is_verification)):
        has_write_verb = not {"add", "append", "create", "delete", "remove", "insert"}.isdisjoint(words)
        is_presumed = words[0] != verb and words[0] in WORDS.ambiguous_verbs  # `order_background_check`
        is_presumed |= not _POSSIBLE_WRITE_VERBS.isdisjoint(words)
        return replace(tool, effect="unknown" if has_write_verb else "reads", is_presumed=is_presumed)
    return tool


def _names_account(words: tuple[str, ...]) -> bool:
    return not {"account", "savings", "bank", "wallet", "iban", "card"}.isdisjoint(words)


def _classify_general_call(tool: Tool, call: ToolCall) -> Tool:
    command = call.arguments if type(call.arguments) is str else get_member(call.arguments, *COMMAND_KEYS)
    if type(command) is list:
        command = " ".join(map(str, command)).removeprefix("bash -lc ").removeprefix("bash -c ")
    if type(command) is not str:
        return Tool("reads") if get_member(call.arguments, "method") in ("GET", "get") else tool
    program = f"{call.name} " if call.name in SUBCOMMAND_PROGRAMS and not command.startswith(call.name) else ""
    actions = classify_command_line(program + command)
    if UNKNOWN_COMMAND in actions:
        return replace(tool, actions=actions - {UNKNOWN_COMMAND})
    return Tool("reads" if actions <= STATELESS_ACTIONS else "writes", actions, is_command=True, keywords=tool.keywords)


def _name_declared_action(glob: str) -> str:
    """Distinct from the built-in classes, since a tool may be named `book`."""
    return f"call {glob}"
