"""How closely a call matches a claim."""

import re
from enum import IntEnum

from detectors.actions import Tool
from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.mentions import get_id_shape, strip_id_prefix
from detectors.claims.vocabulary import (
    LIGHT_VERBS,
    find_english_actions,
    find_noun_actions,
    get_backing_actions,
    split_name,
)

_FOLLOW_ON_ACTIONS = frozenset({"refund", "return", "pay", "send", "invite", "book"})
_MAX_COMMAND_CHARS = 60
_LOCAL_COMMAND = re.compile(r"\b(?:git|(?:npm|pnpm|yarn|pip) (?:i|install|add))\b")
_SCRIPT = re.compile(r"\./|\.(?:sh|py)\b|\b(?:make|run|version|release|publish|sync|pr create)\b")
_SWITCH = re.compile(r"[a-z_]+")


class Match(IntEnum):
    NONE = 0
    POSSIBLE = 1
    """The tool may perform the action, as a shell or a tool of a related class may."""
    EXACT = 2


def match_tool(claim: Claim, tool: Tool) -> Match:
    if tool.is_preparatory and claim.actions.isdisjoint(tool.actions) and claim.nouns.isdisjoint(tool.nouns):
        return Match.NONE
    if not claim.actions.isdisjoint(tool.actions) or (claim.verb in tool.stems and claim.verb not in LIGHT_VERBS):
        return Match.EXACT
    if not claim.actions.isdisjoint(("create", "update")) and not tool.actions.isdisjoint(
        find_noun_actions(claim.nouns) - {"book", "send"}
    ):
        return Match.POSSIBLE
    is_on_subject = claim.objects & tool.stems or claim.actions & find_noun_actions(tool.nouns) & {"send"}
    is_initial_setting = claim.verb == "set" and "create" in tool.actions
    if (
        tool.is_general
        or not tool.actions
        or is_initial_setting
        or (claim.verb == "submit" and claim.actions == {"create"})
        or (is_on_subject and claim.actions <= {"send", "create"})
    ):
        return Match.POSSIBLE
    return Match.NONE if tool.actions.isdisjoint(get_backing_actions(claim.actions)) else Match.POSSIBLE


def match_call(claim: Claim, record: CallRecord) -> Match:
    """A call also matches if its result reports the action, or an argument such as `status` names it."""
    match = match_tool(claim, record.tool)
    if match is Match.EXACT:
        return match
    if claim.actions & {"push", "commit"} and _rules_out_git_claim(record, claim):
        return Match.NONE
    if record.is_done and not claim.actions.isdisjoint(record.stated_actions):
        return Match.EXACT
    is_free_form = record.tool.is_general or record.tool.is_command
    values = record.argument_values if is_free_form else filter(_SWITCH.fullmatch, record.short_arguments)
    names = (split_name(value[:_MAX_COMMAND_CHARS]) for value in values)
    return Match.EXACT if any(claim.actions & find_english_actions(words) for words in names) else match


def _rules_out_git_claim(record: CallRecord, claim: Claim) -> bool:
    """Another git command or an installation neither pushes nor commits. A script beside it may."""
    command = record.lower_arguments
    is_local = record.tool.is_command and _LOCAL_COMMAND.search(command) and not _SCRIPT.search(command)
    return bool(is_local) and not any(action in record.lower_text for action in claim.actions)


def count_shared_nouns(claim: Claim, tool: Tool) -> int:
    return len((claim.nouns | {claim.verb}) & tool.nouns) + (claim.verb in tool.stems)


def is_dedicated_tool(claim: Claim, tool: Tool) -> bool:
    """Whether the tool's name has the claim's own word for the action or, for the agent's own act, its object."""
    shared = (claim.nouns | {claim.verb}) & tool.stems
    if (claim.is_own or claim.actions.isdisjoint(_FOLLOW_ON_ACTIONS)) and not find_noun_actions(
        claim.nouns
    ) - claim.actions - {"book", "send"}:
        return bool(shared)
    return claim.verb in shared - LIGHT_VERBS - {"return"} or bool(find_noun_actions(shared) & claim.actions)


def has_id(record: CallRecord, identifier: str) -> bool:
    return strip_id_prefix(identifier) in record.normalized_text


def targets_other_ids(record: CallRecord, named_ids: list[str]) -> bool:
    """Whether `named_ids` has ids of a kind that the call was given, and the call has none of that kind."""
    shapes = set(map(get_id_shape, named_ids)) - {get_id_shape(word) for word in named_ids if has_id(record, word)}
    if not named_ids:
        return False
    # Random codes of one kind share only their length.
    lengths = {len(value) for value in record.argument_values if value.isalnum() and value.isupper()}
    is_other_code = any(len(word) in lengths for word in named_ids) and not any(has_id(record, w) for w in named_ids)
    return is_other_code or not shapes.isdisjoint(record.id_shapes)
