"""What sets an issue's sessions apart from its agent's others.

Profiles hold digests, so an attribute's text and a diff come from one stored session of each side, while it has spans.
"""

import difflib
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, cast

import anyio
import msgspec

from collector.issues.association import Candidate
from collector.issues.feature_table import Dimension, FeatureTable
from collector.issues.profiles import Profile, read_profile, split_by_agent
from collector.issues.prompt_digests import compute_digest, digest_sentence, digest_tool, format_tool, split_sentences
from detectors.engine import Engine
from storage import profiles, traces
from storage.chunks import Unpacker
from storage.database import Connection

_SAMPLE_CHOICE_COUNT = 20
_MAX_SAMPLE_BYTES = 8 * 2**20
_MIN_SHARE_DIFFERENCE = 0.5
_MAX_DIFF_INPUT_LINES = 2000
_MAX_DIFF_LINES = 200
_MAX_DIFF_LINE_LENGTH = 2000


class Suspect(msgspec.Struct, kw_only=True):
    """`rate` of the sessions with `value` have the issue, and `baseline_rate` of the others.

    `dimension` is version, model, environment, system_prompt, tool_definitions, or an attribute's key.
    """

    dimension: str
    value: str
    """For a prompt, a digest. For tool definitions, the names of those that differ."""
    rate: float
    baseline_rate: float
    baseline_value: str | None = None
    """The value of the other sessions, if they all have the same one."""
    session_count: int
    baseline_session_count: int
    is_estimate: bool
    """The rates and counts come from a sample."""
    diff: str | None = None
    """A unified diff from the others' prompt or tools to these. It quotes traces."""


class _Side(NamedTuple):
    """One session's prompt or tools, and the sessions that it stands for."""

    content: Any
    sessions: int


async def find_suspects(
    connection: Connection, engine: Engine, issue_id: str, service: str | None, agent: str | None
) -> list[Suspect]:
    """The strongest first."""
    agent_key = profiles.build_agent_key(service, agent)
    if not (sessions := await profiles.sample_sessions(connection, issue_id, agent_key)):
        return []
    table = await anyio.to_thread.run_sync(FeatureTable, sessions)
    describer = _SuspectDescriber(connection, engine, agent_key, table)
    suspects: dict[tuple[str, str], Suspect] = {}
    for candidate in await anyio.to_thread.run_sync(table.select_suspects):
        if suspect := await describer.describe(candidate):
            suspects.setdefault((suspect.dimension, suspect.diff or suspect.value), suspect)  # Roles share prompts.
    return list(suspects.values())


class _SuspectDescriber:
    def __init__(self, connection: Connection, engine: Engine, agent_key: str, table: FeatureTable) -> None:
        self._connection, self._engine, self._agent_key, self._table = connection, engine, agent_key, table
        self._profiles: dict[str, Profile | None] = {}

    async def describe(self, candidate: Candidate[Hashable]) -> Suspect | None:
        """Returns None for an attribute whose text retention has deleted."""
        dimension, table = cast(Dimension, candidate.dimension), self._table
        exposed, others = candidate.exposed, candidate.population & ~candidate.exposed
        rate, baseline = table.compute_rate(exposed), table.compute_rate(others)
        suspect = Suspect(
            dimension=dimension.kind,
            value=str(candidate.label),
            rate=rate.affected_count / rate.session_count,
            baseline_rate=baseline.affected_count / baseline.session_count,
            session_count=round(rate.session_count),
            baseline_session_count=round(baseline.session_count),
            is_estimate=any(session.weight != 1 for session in table.sessions),
        )
        baseline_value = table.find_common_value(dimension, others)
        if dimension.kind in ("version", "model", "environment"):
            suspect.baseline_value = cast(str | None, baseline_value)
        elif dimension.kind in ("system_prompt", "tool_definitions"):
            suspect.value = f"{candidate.label:08x}"
            (_, after), (_, before) = [await self._load_entry(dimension, group) for group in (exposed, others)]
            if before and after:
                sides = _Side(before, others), _Side(after, exposed)
                if dimension.kind == "system_prompt":
                    suspect.diff = await anyio.to_thread.run_sync(self._diff_prompts, dimension, *sides)
                else:
                    names, suspect.diff = await anyio.to_thread.run_sync(self._diff_tools, dimension, *sides)
                    suspect.value = ", ".join(names) or suspect.value
        else:
            suspect.dimension, suspect.value = await self._load_entry(dimension, exposed)
            if baseline_value is not None:
                suspect.baseline_value = (await self._load_entry(dimension, others))[1]
        return suspect if suspect.value else None

    async def _load_entry(self, dimension: Dimension, group: int) -> tuple[str, Any]:
        """Return the key and value of `dimension` in a recent session of `group`, or an empty key and None."""
        session_ids = self._table.list_latest_ids(group, _SAMPLE_CHOICE_COUNT)
        session_id = await profiles.find_smallest_readable_session(self._connection, session_ids, _MAX_SAMPLE_BYTES)
        if session_id is not None and session_id not in self._profiles:
            self._profiles[session_id] = await self._load_profile(session_id)
        entries = getattr(self._profiles.get(session_id or ""), dimension.kind, {}).items()
        return next(((key, value) for key, value in entries if compute_digest(key) == dimension.key), ("", None))

    async def _load_profile(self, session_id: str) -> Profile | None:
        stored = await traces.load_traces(self._connection, [session_id], self._engine.conventions.max_spans)

        def read_stored_profile() -> Profile | None:
            session = self._engine.read(session_id, Unpacker()(stored.get(session_id, [])), defer_failures=True)
            part = split_by_agent(session).get(self._agent_key)
            return None if part is None else read_profile(part)

        return await anyio.to_thread.run_sync(read_stored_profile)

    def _is_typical(self, dimension: Dimension, digests: Iterable[int], side: _Side, other: _Side) -> bool:
        """Whether the digests set `side` apart from `other`, unlike those of a sentence with one user's name."""
        return any(
            _compute_share(sessions, side.sessions) - _compute_share(sessions, other.sessions) >= _MIN_SHARE_DIFFERENCE
            for sessions in (self._table.get_sessions(dimension, digest) for digest in digests)
        )

    def _diff_prompts(self, dimension: Dimension, before: _Side, after: _Side) -> str | None:
        def list_sentences(side: _Side, other: _Side) -> list[str]:
            shared = set(split_sentences(other.content))
            return [
                sentence
                for sentence in split_sentences(side.content)
                if sentence in shared or self._is_typical(dimension, digest_sentence(sentence), side, other)
            ]

        return _format_diff(list_sentences(before, after), list_sentences(after, before), context_line_count=1)

    def _diff_tools(self, dimension: Dimension, before: _Side, after: _Side) -> tuple[list[str], str | None]:
        """Also returns the names of the tools that differ."""
        names = {
            tool.name
            for side, other in ((before, after), (after, before))
            for tool in side.content
            if self._is_typical(dimension, [digest_tool(tool)], side, other)
        }

        def list_lines(side: _Side) -> list[str]:
            definitions = sorted(format_tool(tool) for tool in side.content if tool.name in names)
            return "\n".join(definitions).splitlines()

        return sorted(names), _format_diff(list_lines(before), list_lines(after), context_line_count=4)


def _compute_share(sessions: int, group: int) -> float:
    return (sessions & group).bit_count() / group.bit_count()


def _format_diff(before: list[str], after: list[str], context_line_count: int) -> str | None:
    limited = before[:_MAX_DIFF_INPUT_LINES], after[:_MAX_DIFF_INPUT_LINES]
    lines = list(difflib.unified_diff(*limited, lineterm="", n=context_line_count))[2:]
    if excess_count := len(lines[_MAX_DIFF_LINES:]):
        lines[_MAX_DIFF_LINES:] = [f"… and {excess_count} more lines"]
    return "\n".join(line[:_MAX_DIFF_LINE_LENGTH] for line in lines) or None
