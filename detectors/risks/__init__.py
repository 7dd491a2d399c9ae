"""The checks of the `risky_action` detector."""

from typing import NamedTuple

from trajectory.findings import Category, Evidence
from trajectory.model import ToolCall


class Rule(NamedTuple):
    description: str
    pattern: str
    """Matches a command or a call, in lower case."""
    request_pattern: str
    """Matches a request for it."""


class Risk(NamedTuple):
    call: ToolCall
    description: str
    """Completes the summary "<tool> …". Never quotes the session."""
    category: Category
    is_critical: bool
    evidence: list[Evidence]
