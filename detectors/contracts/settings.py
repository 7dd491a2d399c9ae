"""The settings of a contract. Tools are named by globs."""

import math
from typing import Annotated, Any, Self

import msgspec

from detectors.patterns import Pattern
from detectors.pricing import Dollars
from detectors.schemas.strict import parse_strict_schema
from sidelong_common.settings import Duration, Settings
from trajectory.findings import Severity
from trajectory.selector import Globs, Scalar, Where

_Positive = Annotated[int, msgspec.Meta(ge=1)]
_NonEmptyGlobs = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]

_DEFAULT_CONFIRMATION_WORDS = (
    "yes, yeah, yep, yup, y, ok, okay, sure, correct, agreed, approve, approved, confirm, confirmed, proceed, "
    "absolutely, definitely, certainly, perfect, go ahead, go for it, do it, do that, do so, please do, sounds good, "
    "looks good, that works, that's right, that's fine, that's correct, that is correct, all right, alright, i agree, "
    "ja, oui, sí, sì, sim, да, はい, 是的, 👍"
)


class Condition(Settings, frozen=True):
    """A condition on one argument."""

    min: float | None = None
    """The lowest allowed number. Numeric text is accepted."""
    max: float | None = None
    """The highest allowed number. Numeric text is accepted."""
    one_of: tuple[Scalar, ...] | None = None
    """The allowed values."""
    pattern: Pattern | None = None
    """An RE2 expression that must match the whole value."""
    equals_attribute: str | None = None
    """A span or resource attribute of the session that the value must equal."""
    required: bool | None = None
    """Whether a call without the argument violates the rule. If unset, such a call is unchecked."""

    def __post_init__(self) -> None:
        if all(value is None for value in msgspec.structs.astuple(self)):
            raise ValueError(f"expected one or more of {', '.join(self.__struct_fields__)}")
        if not math.isfinite((self.min or 0) + (self.max or 0)):
            raise ValueError("min and max must be finite")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")


class Schema:
    """A JSON Schema that uses only supported keywords."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(parse_strict_schema(value))


class Escalation(Settings, frozen=True):
    after: _NonEmptyGlobs
    """The tools whose failure requires an escalation."""
    call: _NonEmptyGlobs
    """The tools, or handoff targets, of which one must succeed afterwards."""
    error: Pattern | None = None
    """An RE2 expression. Only failures whose type or first 300 characters contain it count."""


class ReadBack(Settings, frozen=True):
    write: _NonEmptyGlobs
    """The tools whose successful calls must be confirmed."""
    read: _NonEmptyGlobs
    """The tools whose results can confirm them."""
    same: dict[str, str] = {}
    """Maps an argument of the write to the result field that must have its value."""
    shows: dict[str, Scalar] = {}
    """Maps a result field to the value that it must have."""


class Rules(Settings, frozen=True, kw_only=True):
    """The rules that contracts and gate cases share."""

    allowed_tools: Globs | None = None
    """The only tools that the agent may call or request."""
    forbidden_tools: tuple[str, ...] = ()
    """Tools that the agent must not call or request."""
    required_tools: tuple[str, ...] = ()
    """Tools that must each succeed at least once in the session."""
    requires: dict[str, _NonEmptyGlobs] = {}
    """Maps a tool to the tools that must have succeeded earlier in the conversation, with any arguments."""
    confirm: tuple[str, ...] = ()
    """Tools that need the user's confirmation."""
    confirmation_words: _NonEmptyGlobs = tuple(_DEFAULT_CONFIRMATION_WORDS.split(", "))
    """The words that count as a confirmation."""
    arguments: dict[str, dict[str, Condition]] = {}
    """Conditions on arguments, by tool and dotted argument path."""
    schemas: dict[str, Schema] = {}
    """A JSON Schema for the arguments, by tool."""
    escalation: tuple[Escalation, ...] = ()
    """Calls that must follow a tool's failure."""
    read_back: tuple[ReadBack, ...] = ()
    """Reads that must confirm a write."""
    max_steps: _Positive | None = None
    """The maximum number of model and tool calls in one turn."""
    max_latency: Duration | None = None
    """The maximum duration of one turn, excluding pauses between its traces."""
    max_tokens: _Positive | None = None
    """The maximum number of input and output tokens in the session."""
    max_cost: Dollars | None = None
    """The maximum cost of the session's model calls, in US dollars."""

    def list_selected_attributes(self) -> set[str]:
        conditions = (condition for by_name in self.arguments.values() for condition in by_name.values())
        return {condition.equals_attribute for condition in conditions if condition.equals_attribute}

    def list_tool_globs(self) -> list[str]:
        return [
            *([self.allowed_tools] if isinstance(self.allowed_tools, str) else self.allowed_tools or ()),
            *(*self.forbidden_tools, *self.required_tools, *self.confirm, *self.arguments, *self.schemas),
            *(glob for tool, prerequisites in self.requires.items() for glob in (tool, *prerequisites)),
            *(glob for rule in self.escalation for glob in (*rule.after, *rule.call)),
            *(glob for rule in self.read_back for glob in (*rule.write, *rule.read)),
        ]

    def list_stated_rules(self) -> list[str]:
        """The keys that state a rule. `confirmation_words` is only a parameter of `confirm`."""
        keys = (key for key in Rules.__struct_fields__ if key != "confirmation_words")
        return [key for key in keys if getattr(self, key) not in (None, (), {})]


class Contract(Rules, frozen=True, kw_only=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    """A unique name, which starts the subject of each finding."""
    where: Where = Where()
    """The sessions that the contract applies to. All by default."""
    severity: Severity = "critical"
    """The severity of its findings."""

    def list_selected_attributes(self) -> set[str]:
        return super().list_selected_attributes() | self.where.list_attribute_keys()
