"""Resolves the names that a person types into a filter to the stored ones."""

import unicodedata
from typing import TypeVar

import msgspec

from sidelong.query_context import QueryContext
from sidelong.web.parameters import RequestError
from storage import search, totals
from storage.database import Connection
from storage.search import Scope
from trajectory.findings import FAILED_SCORE

Query = TypeVar("Query", bound=msgspec.Struct)

NO_NAME = "(none)"
"""Selects the sessions that have no service, agent or version."""

_ORIGIN_KEYS = ("service", "agent", "version")
_NAME_KEYS = (*_ORIGIN_KEYS, "tool", "failed_tool", "detector", "binding", "id_part", "issue")
_MAX_NAMES = 10_000
_TOOL_SESSION_COUNT = 200


async def list_known_names(connection: Connection, context: QueryContext) -> dict[str, list[str]]:
    """By filter. The tools are those of the latest sessions."""
    names = await totals.list_distinct_names(connection, _MAX_NAMES)
    latest = await search.list_sessions(connection, Scope(), _TOOL_SESSION_COUNT)
    bindings = [binding.name for binding in context.config.bindings]
    return {
        "service": names["service"],
        "agent": names["agent"],
        "version": names["agent_version"],
        "tool": sorted({tool for summary in latest for tool in summary.tools}),
        "detector": sorted([detector.name for detector in context.engine.detectors] + [FAILED_SCORE] * bool(bindings)),
        "binding": bindings,
    }


async def resolve_names(connection: Connection, context: QueryContext, query: Query) -> Query:
    """Return `query` with each name as it is stored, and an empty string for `NO_NAME`."""
    if not (typed_names := {key: name for key in _NAME_KEYS if (name := getattr(query, key, None))}):
        return query
    known = await list_known_names(connection, context)
    known["failed_tool"] = known["tool"]
    resolved = {key: _resolve_name(key, name, known.get(key, [])) for key, name in typed_names.items()}
    return msgspec.structs.replace(query, **resolved)


def _resolve_name(key: str, name: str, known_names: list[str]) -> str | None:
    """An exact match wins over one that differs in letter case or white space."""
    stripped, normalized = _strip_name(name), _normalize_name(name)
    if exact_names := [candidate for candidate in (name, stripped) if candidate in known_names]:
        return exact_names[0]
    if key in _ORIGIN_KEYS and normalized == NO_NAME:
        return ""
    matches = [known_name for known_name in known_names if _normalize_name(known_name) == normalized]
    if matches[1:]:
        raise RequestError(400, f"{key}: {name!r} could be {' or '.join(map(repr, matches[:5]))}; type one exactly")
    return matches[0] if matches else stripped or None


def _strip_name(name: str) -> str:
    return name.strip().strip("\u200b\ufeff").strip()


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _strip_name(name)).casefold().split())
