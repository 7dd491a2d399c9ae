"""Classifies the root cause of a failure from its error text."""

import re
from functools import lru_cache

from trajectory.findings import Category
from trajectory.model import Error

_MAX_ERROR_CHARS = 300


def _match_http(codes: str) -> str:
    """A pattern for the HTTP status `codes` that excludes amounts and ids with the same digits."""
    return rf"(?:^|(?:error|status|code|http)\W{{0,4}})(?:{codes})\b"


# The first match wins. The input is lower case without underscores, so ` ?` covers every naming style.
_PATTERN_SOURCES: dict[Category, str] = {
    "prompt_injection": r"prompt ?injection|jailbreak",
    "timeout": rf"time[d]? ?out|deadline ?exceeded|{_match_http('408|504')}",
    "cost": r"insufficient ?quota|budget ?exceeded|spend(?:ing)? limit|credit balance is too low",
    "authorization": r"unauthori[sz]ed|not authori[sz]ed|unauthenticated|authenticat|forbidden|permission"
    rf"|access ?denied|invalid (?:api key|token|credentials)|token (?:has )?expired|{_match_http('401|403')}",
    "tool_schema": r"validation ?(?:error|failed)|invalid ?(?:tool ?)?(?:argument|param|input|json)|json ?decode"
    r"|missing (?:\d+ )?required|unexpected keyword|required (?:property|field|argument|parameter)|field required"
    rf"|schema|{_match_http('422|32602')}",
    "retry": r"rate ?limit|too ?many ?requests|overloaded|service ?unavailable|temporar|try again later|max ?retr"
    rf"|connection ?(?:error|refused|reset)|econn|{_match_http('429|502|503|529')}",
    "state_or_memory": rf"context ?(?:length|window)|conflict|already|stale|no longer|{_match_http('409|412')}",
    "retrieval_miss": rf"not ?found|no such|does ?n[o']t exist"
    rf"|\bno (?:\w+ ){{1,3}}found|no results|{_match_http('404')}",
}
_PATTERNS = {category: re.compile(source) for category, source in _PATTERN_SOURCES.items()}


def format_error(error: Error) -> str:
    return ": ".join(part[:_MAX_ERROR_CHARS] for part in (error.kind, error.message) if part)


def classify_error(error: Error) -> Category:
    return _classify_text(format_error(error))


@lru_cache(maxsize=256)  # The same errors recur across sessions.
def _classify_text(error_text: str) -> Category:
    text = error_text.lower().replace("_", " ")
    return next((category for category, pattern in _PATTERNS.items() if pattern.search(text)), "unknown")
