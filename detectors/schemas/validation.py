"""Validates a value against an untrusted JSON Schema, with bounded work and no I/O."""

import json
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from detectors.analysis.masking import MASKED_REASON, contains_masked_text, is_masked_or_truncated
from detectors.patterns import Pattern
from detectors.schemas.rewriting import SchemaRewriter, SchemaTooComplexError, create_validator
from trajectory.values import to_text

if TYPE_CHECKING:
    from jsonschema_rs import Validator

MAX_SCHEMA_CHARS = 256 * 1024
MAX_WORK = 20_000_000
"""For the schema's cost times the value's length. Native validation cannot be interrupted, so this is checked first."""
MAX_SLOW_STEPS = 100_000
"""For the schema's cost times the value's member count, where each step may call Python or allocate an error."""

_TOO_COMPLEX_REASON = "the schema is too large or too complex"
_UNSUPPORTED_REASON = "a part of the schema is invalid or not supported"

_unchecked_reason: ContextVar[str | None] = ContextVar("unchecked_reason")


class ValidationResult(NamedTuple):
    violation: str | None = None
    """May quote the value."""
    unchecked_reason: str | None = None
    """Why a part could not be checked. Never quotes the value."""


def validate_value(value: Any, schema: dict[str, Any]) -> ValidationResult:
    schema_text, value_text = to_text(schema), to_text(value)
    if len(schema_text) > MAX_SCHEMA_CHARS:
        return ValidationResult(unchecked_reason=_TOO_COMPLEX_REASON)
    value_depth = _measure_depth(value) if '"$ref"' in schema_text else None
    validator, cost, has_callbacks = _compile_schema(schema_text, value_depth, contains_masked_text(value_text))
    work = cost * len(value_text)
    exceeds_slow_steps = work > MAX_SLOW_STEPS and cost * (1 + sum(map(value_text.count, ",[{"))) > MAX_SLOW_STEPS
    if validator is None or work > MAX_WORK or (has_callbacks and exceeds_slow_steps):
        return ValidationResult(unchecked_reason=_TOO_COMPLEX_REASON)
    _unchecked_reason.set(None)
    try:
        if validator.is_valid(value):
            return ValidationResult(unchecked_reason=_unchecked_reason.get())
    except ValueError:  # The value nests too deeply, or is not JSON.
        return ValidationResult(unchecked_reason="the value cannot be read as JSON")
    if exceeds_slow_steps:
        return ValidationResult("the value does not match the schema")
    error = next(validator.iter_errors(value))
    path = ".".join(map(str, error.instance_path))
    return ValidationResult(f"{path}: {error.message}" if path else error.message)


def _measure_depth(value: Any) -> int:
    depth, level = 0, [value]
    while containers := [each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)]:
        depth, level = depth + 1, [member for container in containers for member in container]
    return depth


@lru_cache(maxsize=256)
def _compile_schema(schema_text: str, value_depth: int | None, has_masks: bool) -> "tuple[Validator | None, int, bool]":
    """Returns the validator (None if the schema is too complex), its cost, and whether it calls Python."""
    rewriter = SchemaRewriter(json.loads(schema_text), has_masks)
    try:
        validator = create_validator(rewriter.rewrite_root(value_depth), _CUSTOM_KEYWORDS)
    except (SchemaTooComplexError, ValueError):
        return None, 0, False
    return validator, rewriter.cost, rewriter.has_callbacks


class _UnsupportedKeyword:
    """Accepts every instance, and records that it was not checked."""

    def __init__(self, *_: Any) -> None:
        pass

    def validate(self, instance: Any) -> None:
        _unchecked_reason.set(_UNSUPPORTED_REASON)


class _MaskedKeyword:
    """Accepts only a masked instance, and records that it was not checked. `scope` says where to look for masks."""

    def __init__(self, _schema: Any, scope: str, _path: Any) -> None:
        self._scope = scope

    def validate(self, instance: Any) -> None:
        if self._scope == "members" or (self._scope == "keys" and type(instance) is dict):
            is_masked = contains_masked_text(to_text(instance if self._scope == "members" else list(instance)))
        else:
            is_masked = is_masked_or_truncated(instance)
        if not is_masked:
            raise ValueError
        _unchecked_reason.set(MASKED_REASON)


class _PatternKeyword:
    """Replaces `pattern`, so that schemas and contracts share the syntax of RE2."""

    def __init__(self, _schema: Any, pattern: str, _path: Any) -> None:
        self._pattern = Pattern(pattern)

    def validate(self, instance: Any) -> None:
        if type(instance) is str and not self._pattern.search(instance):
            raise ValueError(f"{instance!r} does not match {self._pattern.text!r}")


_CUSTOM_KEYWORDS = {"x-unsupported": _UnsupportedKeyword, "x-masked": _MaskedKeyword, "pattern": _PatternKeyword}
