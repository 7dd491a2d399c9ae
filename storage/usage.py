"""The `usage` and `cohorts` tables: each session's calls and tokens by model, in rows that are fast to sum."""

import hashlib
import operator
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

import msgspec

from storage.database import Connection
from trajectory.assembly.origins import list_origins, select_origins
from trajectory.model import ModelCall, ModelTotals, Session
from trajectory.values import to_name


class SessionCounts(msgspec.Struct, omit_defaults=True):
    """What the metrics have counted of a session, so that a re-evaluation counts only the difference."""

    calls: dict[str, int] = {}
    """By tool, as are `failures`."""
    failures: dict[str, int] = {}
    tokens: dict[str, int] = {}
    """By direction."""
    sessions: dict[str, int] = {}
    """Has `blind`, with the count 1, once an evaluation was blind."""

    @staticmethod
    def from_session(session: Session) -> "SessionCounts":
        counts = SessionCounts(tokens={"input": session.input_tokens, "output": session.output_tokens})
        for call in session.tool_calls:
            counts.calls[call.name] = counts.calls.get(call.name, 0) + 1
            if call.error is not None:
                counts.failures[call.name] = counts.failures.get(call.name, 0) + 1
        for totals in session.list_earlier_turns():
            counts = counts.combine(SessionCounts(totals.calls, totals.failures), operator.add)
        return counts

    def combine(self, other: "SessionCounts", operation: Callable[[int, int], int]) -> "SessionCounts":
        """Apply `operation` to each pair of counts, and omit the results that are not positive."""

        def combine_counts(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
            return {key: count for key in left | right if (count := operation(left.get(key, 0), right.get(key, 0))) > 0}

        return SessionCounts(*map(combine_counts, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))


SECONDS_PER_DAY = 86400
_MAX_TOKENS = 2**53

ModelKey = tuple[str | None, str | None]
"""The provider and the name."""


class Cohort(NamedTuple):
    service: str | None
    agent: str | None
    agent_version: str | None
    provider: str | None
    model: str | None


class ModelUsage(NamedTuple):
    llm_calls: float
    input_tokens: float
    output_tokens: float
    cache_read_tokens: float
    cache_write_tokens: float


AMOUNTS = ("sessions", "tool_calls", "failed_calls", *ModelUsage._fields)


def compute_usage_by_model(session: Session) -> dict[ModelKey, ModelUsage]:
    """Never empty. Tokens that only a parent span reports go to the session's model, or to none if it has several."""
    calls: dict[ModelKey, list[ModelCall | ModelTotals]] = {}
    for call in session.list_model_usage():
        calls.setdefault((call.provider, call.model), []).append(call)
    default_model = next(iter(calls)) if len(calls) == 1 else (None, None)
    usage_by_model, unattributed_input, unattributed_output = {}, session.input_tokens, session.output_tokens
    for model, model_calls in calls.items():
        if model != default_model:
            model_usage = _build_model_usage(
                model_calls,
                sum(call.input_tokens or 0 for call in model_calls),
                sum(call.output_tokens or 0 for call in model_calls),
            )
            unattributed_input -= int(model_usage.input_tokens)
            unattributed_output -= int(model_usage.output_tokens)
            usage_by_model[model] = model_usage
    if default_model in calls or not calls or unattributed_input > 0 or unattributed_output > 0:
        usage_by_model[default_model] = _build_model_usage(
            calls.get(default_model, []), unattributed_input, unattributed_output
        )
    return usage_by_model


def _build_model_usage(calls: list[ModelCall | ModelTotals], input_tokens: int, output_tokens: int) -> ModelUsage:
    call_count = cache_read_tokens = cache_write_tokens = 0
    for call in calls:
        call_count += call.call_count
        cache_read_tokens += call.cache_read_tokens or 0
        cache_write_tokens += call.cache_write_tokens or 0
    tokens = input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
    return ModelUsage(
        call_count, *[count if 0 <= count < _MAX_TOKENS else _MAX_TOKENS * (count > 0) for count in tokens]
    )


def get_activity_time(session: Session, now: float) -> float:
    """The end of the session's last step, or `now` if the agent's clock is ahead."""
    return min(session.end / 1e9, now) if session.end > 0 else now


async def save_usage(
    transaction: Connection, sessions: Iterable[tuple[Session, SessionCounts]], outdated_ids: Collection[str]
) -> None:
    cohorts, rows = set(), []
    for session, counts in sessions:
        day = int((active_at := get_activity_time(session, transaction.now)) // SECONDS_PER_DAY)
        origins = list_origins(session)
        is_partial = len(origins) > 1
        for part in [select_origins(session, origin.__eq__) for origin in origins] if is_partial else [session]:
            part_counts = SessionCounts.from_session(part) if is_partial else counts
            session_amounts = 1, sum(part_counts.calls.values()), sum(part_counts.failures.values())
            for model, model_usage in compute_usage_by_model(part).items():
                cohorts.add(cohort := _build_cohort_row(part.service, part.agent, part.agent_version, model))
                rows.append((session.id, day, cohort[0], active_at, int(is_partial), *session_amounts, *model_usage))
                session_amounts = 0, 0, 0
    await delete_usage(transaction, outdated_ids)
    await transaction.execute_values(
        f"INSERT INTO cohorts (id, {', '.join(Cohort._fields)}) VALUES {{rows}} ON CONFLICT DO NOTHING", sorted(cohorts)
    )
    await transaction.execute_values(
        f"INSERT INTO usage (session_id, day, cohort, active_at, is_partial, {', '.join(AMOUNTS)}) VALUES {{rows}}",
        rows,
    )


async def delete_usage(transaction: Connection, session_ids: Collection[str]) -> None:
    await transaction.execute_in("DELETE FROM usage WHERE session_id IN ({values})", values=session_ids)


async def rename_session(transaction: Connection, source_id: str, target_id: str) -> None:
    await transaction.execute("UPDATE usage SET session_id = ? WHERE session_id = ?", target_id, source_id)


async def sum_usage(connection: Connection, session_ids: Collection[str]) -> dict[str, dict[str, int]]:
    """Return the sum of each of AMOUNTS, by session."""
    rows = await connection.execute_in(
        f"SELECT session_id, {', '.join(f'sum({amount})' for amount in AMOUNTS)} FROM usage "
        "WHERE session_id IN ({values}) GROUP BY session_id",
        values=session_ids,
    )
    return {session_id: dict(zip(AMOUNTS, map(int, amounts), strict=True)) for session_id, *amounts in rows}


async def load_session_usage(connection: Connection, session_id: str) -> dict[ModelKey, ModelUsage]:
    """The usage at the session's last evaluation, which remains after its spans expire."""
    rows = await connection.execute(
        f"SELECT provider, model, {', '.join(f'sum({amount})' for amount in ModelUsage._fields)} FROM usage "
        "JOIN cohorts ON cohorts.id = cohort WHERE session_id = ? GROUP BY provider, model",
        session_id,
    )
    return {(provider, model): ModelUsage(*model_usage) for provider, model, *model_usage in rows}


@lru_cache(maxsize=256)
def _build_cohort_row(
    service: str | None, agent: str | None, version: str | None, model: ModelKey
) -> tuple[object, ...]:
    cohort = service, agent, version, *(name and to_name(name) for name in model)
    return int.from_bytes(hashlib.blake2b(msgspec.json.encode(cohort), digest_size=7).digest()), *cohort
