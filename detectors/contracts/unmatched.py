"""Reports selectors and tool names that match no session, so that a misspelled rule is noticed."""

import difflib
from collections.abc import Iterable, Iterator

from msgspec.structs import asdict, replace

from detectors.registry import load_detectors
from detectors.settings import DetectionSettings
from trajectory.model import Handoff, Session
from trajectory.selector import Selector, Where, matches_any_name
from trajectory.values import to_text


class UnmatchedNames:
    """Starts with the contracts of `settings`. Add other selectors and rules, then the sessions."""

    def __init__(self, settings: DetectionSettings) -> None:
        detectors = [detector.name for detector in load_detectors(settings)]
        self._selectors: dict[str, Where] = {}
        self._owners_by_glob: dict[str, list[str]] = {}
        self._tools: set[str] = set()
        self._unknown_findings: list[str] = []
        self._has_sessions = False
        for contract in settings.contracts:
            self.add_selector(owner := f"contract {contract.name}", contract.where)
            self.add_tool_globs(owner, contract.list_tool_globs())
            if contract.where.finding is not None and not matches_any_name(contract.where.finding, detectors):
                self._unknown_findings.append(
                    f"{owner}: where.finding {to_text(contract.where.finding)} is no detector"
                )

    def add_selector(self, owner: str, where: Where) -> None:
        """`where.finding` is ignored, since healthy sessions have no findings."""
        self._selectors[owner] = replace(where, finding=None)

    def add_tool_globs(self, owner: str, globs: Iterable[str]) -> None:
        for glob in dict.fromkeys(globs):
            self._owners_by_glob.setdefault(glob, []).append(owner)

    def add_known_tools(self, names: Iterable[str]) -> None:
        self._tools.update(names)

    def add_session(self, session: Session) -> None:
        self._has_sessions = True
        self._selectors = {owner: where for owner, where in self._selectors.items() if not where.matches(session)}
        if self._owners_by_glob:
            self._tools.update(_list_tool_names(session))

    def ignore_attributes(self) -> None:
        """For sessions that were loaded without their attributes."""
        self._selectors = {owner: replace(where, attributes={}) for owner, where in self._selectors.items()}

    def list_messages(self) -> list[str]:
        """Empty until a session has been added."""
        if not self._has_sessions:
            return []
        messages = [
            f"{owner}: where {_describe_selector(where)} matched no session" for owner, where in self._selectors.items()
        ]
        return [*self._unknown_findings, *messages, *self._describe_unmatched_tools()]

    def _describe_unmatched_tools(self) -> Iterator[str]:
        for glob, (owner, *others) in self._owners_by_glob.items():
            if not matches_any_name(glob, self._tools):
                owners = f"{owner} and {len(others)} more" if others else owner
                similar = difflib.get_close_matches(glob.casefold(), sorted(self._tools), n=1, cutoff=0.8)
                yield f"{owners}: {glob} matched no tool" + (f"; did you mean {similar[0]}?" if similar else "")


def _describe_selector(where: Where) -> str:
    def list_set_keys(selector: Selector) -> dict[str, object]:
        return {key: value for key, value in asdict(selector).items() if value and key != "exclusions"}

    exclusions = [*map(list_set_keys, where.exclusions)]
    return to_text(list_set_keys(where) | ({"not": exclusions} if exclusions else {}))


def _list_tool_names(session: Session) -> Iterator[str]:
    """Called or offered, and the targets of handoffs, which `escalation.call` can name."""
    yield from (call.name for call in session.tool_calls)
    for tools in {id(call.tools): call.tools for call in session.model_calls}.values():
        yield from (tool.name for tool in tools or ())
    yield from (
        step.to_agent for turn in session.turns for step in turn.steps if type(step) is Handoff and step.to_agent
    )
