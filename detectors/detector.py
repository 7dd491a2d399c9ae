"""The detector API: the `@detector` decorator, its `Context`, and helpers for evidence."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from detectors.actions import Actions
from detectors.settings import DetectionSettings, DetectorSettings
from detectors.window_scope import WindowScope
from trajectory.findings import SEVERITIES, Evidence, Finding, Severity, Unchecked
from trajectory.masks import CreateMask
from trajectory.model import Failure, Session, Step
from trajectory.selector import matches_any_name
from trajectory.values import to_text

_MAX_QUOTE_CHARS = 300
_DEFAULTS = DetectorSettings()

Analysis = TypeVar("Analysis")


@dataclass(slots=True)
class Context:
    session: Session
    settings: DetectionSettings
    actions: Actions
    findings: list[Finding] = field(default_factory=list)
    """The findings of the detectors that have already run."""
    may_resume: bool = False
    """Whether a turn that is running or waiting can still get spans. False for a file, and after `turn_timeout`."""
    deferred: set[tuple[str, str]] = field(default_factory=set)
    """The detector and subject of each check that waits for the last turn to end."""
    create_mask: CreateMask | None = None
    """None if the session may have been masked under another hash key."""
    scope: WindowScope | None = None
    """None if `session` is read whole, as one of ordinary length is."""
    _analyses: dict[object, Any] = field(default_factory=dict)

    def watches(self, detector: str, tool: str) -> bool:
        """Whether `detector` is enabled and `tool` is not in its `ignore_tools`."""
        settings = self.settings.detectors.get(detector, _DEFAULTS)
        return settings.enabled and not (settings.ignore_tools and matches_any_name(settings.ignore_tools, [tool]))

    def narrow(self, part: Session) -> "Context":
        """Returns the context of `part`, a session with a subset of the traces."""
        return self if part is self.session else replace(self, session=part, _analyses={})

    def get_carried_values(self, key: str) -> list[str]:
        """Returns what `WindowScope.carry_values` kept of the turns before this window."""
        return self.scope.incoming.values.get(key, []) if self.scope else []

    def memoize(self, analyze: Callable[["Context"], Analysis]) -> Analysis:
        """Returns `analyze(self)`, computed once for each session and shared between detectors."""
        if analyze not in self._analyses:
            self._analyses[analyze] = analyze(self)
        analysis: Analysis = self._analyses[analyze]
        return analysis

    def clear_analyses(self) -> None:
        """Some refer to this context, and would keep the session in memory until a garbage collection."""
        self._analyses.clear()


Detect = Callable[[Session, Context], Iterable[Finding | Unchecked]]


@dataclass(frozen=True)
class Detector:
    name: str
    severities: tuple[Severity, ...]
    """The severities that it can report. Their counters are initialized to zero."""
    detect: Detect
    attributes: tuple[str, ...] = ()
    """The span and resource attributes that it reads from `Session.attributes`."""
    is_custom: bool = False
    """It comes from the user's file or package, and so runs in a child process with a timeout."""
    incremental: bool = False
    """For a custom detector: it is right on a window of a long session's turns."""


class DetectorError(Exception):
    """A custom detector returned no result. The message completes the sentence "the detector …"."""

    def __init__(self, message: str, is_timeout: bool = False) -> None:
        super().__init__(message)
        self.is_timeout = is_timeout
        self.traceback_text: str | None = None


def detector(
    *severities: Severity, attributes: Iterable[str] = (), incremental: bool = False
) -> Callable[[Detect], Detector]:
    if not severities or not all(severity in SEVERITIES for severity in severities):
        raise ValueError(f'@detector takes the severities that it gives, as in @detector("warn"): {SEVERITIES}')
    return lambda detect: Detector(detect.__name__, severities, detect, tuple(attributes), incremental=incremental)


def cite(step: Step | Failure, note: str) -> Evidence:
    return Evidence(step.trace_id, step.span_id, note)


def quote(value: Any) -> str:
    """Returns `value` as text, truncated for an evidence note."""
    text = to_text(value)
    return text if len(text) <= _MAX_QUOTE_CHARS else f"{text[:_MAX_QUOTE_CHARS]}…"


def pluralize(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
