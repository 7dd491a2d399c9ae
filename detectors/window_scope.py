"""What the detectors know of the window that they run on, in a session that has several."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from trajectory.assembly.origins import find_own_trace
from trajectory.assembly.windows import Window
from trajectory.findings import Finding
from trajectory.model import ToolCall

MAX_OPEN_CALLS = 20


@dataclass(slots=True)
class CarriedState:
    """What detectors remember of the turns before a window, each under its own key."""

    values: dict[str, list[str]] = field(default_factory=dict)
    open_calls: dict[str, list[ToolCall]] = field(default_factory=dict)
    """Calls that violate a rule unless a later call follows."""


@dataclass(slots=True)
class WindowScope:
    window: Window
    incoming: CarriedState
    outgoing: CarriedState = field(default_factory=CarriedState)
    """For the next window. A key that it lacks keeps its incoming value."""
    untrimmed_subjects: set[tuple[str, str]] = field(default_factory=set)
    """Each detector and subject for which the detector itself decides which window reports a finding."""

    @property
    def is_last(self) -> bool:
        return self.window.next_start is None

    def carry_values(self, key: str, values: Iterable[tuple[str, str]], max_count: int) -> None:
        """`values` are pairs of a trace id and a value. Appends those of the traces that the next window lacks."""
        if not self.is_last and key not in self.outgoing.values:  # A detector may run again on one service's turns.
            added = (value for trace_id, value in values if trace_id in self.window.dropped_ids)
            self.outgoing.values[key] = [*self.incoming.values.get(key, ()), *added][-max_count:]

    def carry_open_calls(self, key: str, calls: list[ToolCall]) -> None:
        """`calls` replace the incoming ones. A call that the next window reads is not carried."""
        calls = [call for call in calls if call.trace_id in self.window.dropped_ids][-MAX_OPEN_CALLS:]
        stripped = [
            replace(call, result=None, definition=None, within=None, agent_run=None, requested_by=None)
            for call in calls
        ]
        self.outgoing.open_calls.setdefault(key, stripped)

    def build_next_state(self) -> CarriedState:
        incoming, outgoing = self.incoming, self.outgoing
        return CarriedState(incoming.values | outgoing.values, incoming.open_calls | outgoing.open_calls)

    def trim_finding(self, finding: Finding) -> bool:
        """Removes the faults that an adjacent window reports. Returns whether any remains."""
        foreign_ids = self.window.foreign_ids
        if (finding.detector, finding.subject) in self.untrimmed_subjects or not finding.evidence:
            return True
        if finding.count == 1:
            return find_own_trace(finding, self.window.session) not in foreign_ids
        own_evidence = [item for item in finding.evidence if item.trace_id not in foreign_ids]
        if len(own_evidence) < len(finding.evidence):
            finding.evidence, finding.count = own_evidence, min(finding.count, len(own_evidence))
        return bool(own_evidence)
