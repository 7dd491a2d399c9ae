"""`where`: which sessions a webhook, a contract or a binding applies to."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from sidelong_common.settings import Settings
from trajectory.assembly.origins import has_several_origins, select_origins
from trajectory.feedback import Outcome, get_outcome
from trajectory.findings import Finding
from trajectory.model import Origin, Session
from trajectory.values import to_text

Globs = str | list[str]
Scalar = str | bool | int | float
_Exact = str | bool | int  # No fraction, since YAML would make 1.1 of the version 1.10.


def matches_any_name(globs: str | Iterable[str], names: Iterable[str | None]) -> bool:
    """Whether any of `names` matches any of `globs`, case-insensitively."""
    patterns = [glob.casefold() for glob in ([globs] if isinstance(globs, str) else globs)]
    return any(fnmatchcase(name.casefold(), pattern) for name in names if name is not None for pattern in patterns)


def matches_any_value(globs: Scalar | Sequence[Scalar], values: Iterable[Any]) -> bool:
    """Case-sensitive, because attribute values include ids that differ only by case."""
    patterns = [to_text(glob) for glob in ([globs] if isinstance(globs, Scalar) else globs)]
    return any(fnmatchcase(to_text(value), pattern) for value in values if value is not None for pattern in patterns)


def _iterate_tool_names(session: Session) -> Iterator[str]:
    yield from (call.name for call in session.tool_calls)
    yield from (name for totals in session.list_earlier_turns() for name in totals.calls)


class Selector(Settings, frozen=True):
    """Every key must match, a list means any of its items, and strings are globs."""

    service: Globs | None = None
    """`service.name`."""
    agent: Globs | None = None
    """The name of a turn's outermost agent."""
    tool: Globs | None = None
    """Any tool that was called."""
    finding: Globs | None = None
    """The detector of a finding."""
    feedback: Outcome | None = None
    """The outcome of the session's ratings."""
    attributes: dict[str, _Exact | list[_Exact]] = {}
    """Values on any span or resource of the session, as in `{app.flow: booking}`."""

    def _matches_names(self, source: Origin | Session | Finding) -> bool:
        return (self.service is None or matches_any_name(self.service, [source.service])) and (
            self.agent is None or matches_any_name(self.agent, [source.agent])
        )

    def _matches_keys(self, session: Session, findings: Iterable[Finding]) -> bool:
        return (
            self._matches_names(session)
            and (self.tool is None or matches_any_name(self.tool, _iterate_tool_names(session)))
            and (self.finding is None or matches_any_name(self.finding, (finding.detector for finding in findings)))
            and (self.feedback is None or self.feedback == get_outcome(session.feedback))
            and all(matches_any_value(globs, session.attributes.get(key, ())) for key, globs in self.attributes.items())
        )


class Where(Selector, frozen=True):
    exclusions: tuple[Selector, ...] = msgspec.field(default=(), name="not")
    """A selector, or a list of them. What matches any of them is excluded, as in `{not: {service: staging-*}}`."""

    def __post_init__(self) -> None:
        if Selector() in self.exclusions:
            raise ValueError("not: an empty selector would exclude everything")

    def list_attribute_keys(self) -> set[str]:
        return {key for selector in (self, *self.exclusions) for key in selector.attributes}

    def list_finding_globs(self) -> list[str]:
        all_globs = (selector.finding or () for selector in (self, *self.exclusions))
        return [glob for globs in all_globs for glob in ([globs] if isinstance(globs, str) else globs)]

    def select_turns(self, session: Session) -> Session:
        """Where `session` has several services or agents, only the turns of those that are selected."""
        return select_origins(session, self._selects_names) if has_several_origins(session) else session

    def select_findings(self, session: Session, findings: Iterable[Finding]) -> list[Finding]:
        """Returns the `findings` that belong to `select_turns(session)`."""
        is_whole = not has_several_origins(session)
        return [finding for finding in findings if is_whole or self._selects_names(finding)]

    def _selects_names(self, source: Origin | Finding) -> bool:
        """An exclusion with only `service` and `agent` removes turns. Any other applies to the turns that remain."""
        return self._matches_names(source) and not any(
            exclusion == Selector(service=exclusion.service, agent=exclusion.agent) and exclusion._matches_names(source)
            for exclusion in self.exclusions
        )

    def matches(self, session: Session, findings: Iterable[Finding] = ()) -> bool:
        session, findings = self.select_turns(session), self.select_findings(session, findings)
        return self._matches_keys(session, findings) and not any(
            exclusion._matches_keys(session, findings) for exclusion in self.exclusions
        )
