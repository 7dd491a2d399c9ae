"""Assigning arriving traces to sessions, and moving results when a stored trace changes its session."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from itertools import chain
from typing import NamedTuple

from storage import checkpoints, feedback, open_sessions, outbox, results, session_users
from storage.chunks import DEFAULT_PRECEDENCE, FragmentsByTrace, TraceState
from storage.database import Connection
from storage.full_text import documents
from storage.session_users import NO_USER, SessionsByUser, assign_session, get_declared_id, get_lock_name
from trajectory.otlp.schema import TRACE_ID_LENGTH


class Membership(NamedTuple):
    session_id: str
    user_hash: str


TraceMoves = dict[str, dict[bytes, str]]
"""The new session id, by previous session id and trace id."""
StateLoader = Callable[[Connection, Collection[bytes]], Awaitable[dict[bytes, TraceState]]]


async def lock_traces(
    transaction: Connection, fragments: FragmentsByTrace, load_states: StateLoader
) -> tuple[dict[bytes, TraceState], set[bytes]]:
    """Lock each session that a trace is in or may join. Returns the stored states, and the traces to skip.

    The lock of the session named after the trace's id also stands for the trace, wherever it is.
    """
    if transaction.is_exclusive:
        return await load_states(transaction, fragments), set()
    lock_names = {
        trace_id: {trace_id.hex(), *[get_lock_name(part.session[1]) for part in parts if part.session]}
        for trace_id, parts in fragments.items()
    }
    requested_names = set(chain(*lock_names.values()))
    transaction.prefetch_session_locks(requested_names)
    states = await load_states(transaction, fragments)
    for trace_id, state in states.items():
        lock_names[trace_id[:TRACE_ID_LENGTH]].add(get_lock_name(state.session_id))
    all_names = set(chain(*lock_names.values()))
    if all_names != requested_names:  # Those sessions' states were read without their locks.
        transaction.prefetch_session_locks(all_names)
        states = await load_states(transaction, fragments)
    refused_names = await transaction.try_lock_sessions(all_names)
    return states, {trace_id for trace_id, names in lock_names.items() if not names.isdisjoint(refused_names)}


async def assign_sessions(
    transaction: Connection, states: Mapping[bytes, TraceState], previous: Mapping[bytes, Membership]
) -> TraceMoves:
    """Set each state's `session_id`, which may be only the declared id. `previous` has the traces already stored."""
    declared_ids: dict[bytes, str] = {}
    for trace_id, state in states.items():
        declared_id, membership = get_declared_id(state.session_id), previous.get(trace_id)
        if (
            membership
            and membership.user_hash == state.user_hash
            and get_declared_id(membership.session_id) == declared_id
        ):
            state.session_id = membership.session_id
        elif state.user_hash or state.precedence != DEFAULT_PRECEDENCE:
            declared_ids[trace_id] = declared_id
    if not declared_ids:
        return {}
    reassigned = {trace_id: previous[trace_id] for trace_id in declared_ids if trace_id in previous}
    await _delete_reassigned_users(transaction, reassigned)
    by_declared_id = await session_users.load_sessions(transaction, set(declared_ids.values()))
    new_rows, newly_shared = [], []
    # Users first, since the session of a trace with no user depends on how many there are.
    for trace_id in sorted(declared_ids, key=lambda key: (not states[key].user_hash, states[key].start)):
        state, declared_id = states[trace_id], declared_ids[trace_id]
        sessions = by_declared_id.setdefault(declared_id, {})
        user_count = len(sessions)
        state.session_id = assign_session(sessions, declared_id, state.user_hash, trace_id)
        if len(sessions) > user_count:
            new_rows.append((declared_id, state.user_hash, state.session_id))
            if user_count == 1:
                newly_shared.append(sessions)
    await session_users.add_users(transaction, new_rows)
    moves: TraceMoves = {}
    for sessions in newly_shared:
        moves |= await _separate_anonymous_traces(transaction, sessions, states, reassigned)
    for trace_id, membership in reassigned.items():
        if membership.session_id != states[trace_id].session_id:
            moves.setdefault(membership.session_id, {})[trace_id] = states[trace_id].session_id
    return moves


async def _separate_anonymous_traces(
    transaction: Connection, sessions: SessionsByUser, states: Mapping[bytes, TraceState], excluded: Collection[bytes]
) -> TraceMoves:
    """Once a session id has a second user, move its stored traces with no user id to their own session."""
    source_id = next(iter(sessions.values()))
    rows = await transaction.execute("SELECT trace_id FROM traces WHERE session_id = ? AND user_hash = ''", source_id)
    if not (trace_ids := [trace_id for (trace_id,) in rows if trace_id not in excluded]):
        return {}
    session_id = assign_session(sessions, declared_id := get_declared_id(source_id), NO_USER)
    await session_users.add_users(transaction, [(declared_id, NO_USER, session_id)])
    sql = "UPDATE traces SET session_id = ? WHERE trace_id IN ({values})"
    await transaction.execute_in(sql, session_id, values=trace_ids)
    for trace_id in states.keys() & trace_ids:
        states[trace_id].session_id = session_id
    return {source_id: dict.fromkeys(trace_ids, session_id)}


async def _delete_reassigned_users(transaction: Connection, reassigned: Mapping[bytes, Membership]) -> None:
    """Delete the user of each session whose last trace with a user id is in `reassigned`."""
    session_ids = {membership.session_id for membership in reassigned.values() if membership.user_hash}
    rows = await transaction.execute_in(
        "SELECT session_id, trace_id FROM traces WHERE user_hash <> '' AND session_id IN ({values})", values=session_ids
    )
    await session_users.delete_users(transaction, session_ids - {key for key, trace in rows if trace not in reassigned})


async def move_results(transaction: Connection, moves: TraceMoves) -> Collection[str]:
    """Call once the traces are saved. Returns the sessions to evaluate again.

    A session that lost its last trace is merged into one that gained a trace of it.
    """
    rows = await transaction.execute_in(
        "SELECT DISTINCT session_id FROM traces WHERE session_id IN ({values})", values=moves
    )
    remaining_ids = {session_id for (session_id,) in rows}
    targets = {source_id: set(moved.values()) for source_id, moved in moves.items()}
    # An evaluation in progress would restore the words of a trace that left, or withdraw a finding that arrived.
    outdated_ids = set(remaining_ids)
    for source_id, moved in moves.items():
        if source_id in remaining_ids or len(targets[source_id]) > 1:
            moved_findings = await results.move_findings(transaction, source_id, moved)
            outdated_ids.update(moved_findings.values())
            await outbox.move_findings(transaction, source_id, moved_findings)
            await feedback.delete_trace_feedback(transaction, source_id, moved)
    merge_targets = {source_id: min(targets[source_id]) for source_id in moves if source_id not in remaining_ids}
    await documents.reindex_sessions(transaction, remaining_ids)  # The targets' evaluations add the moved words.
    await checkpoints.delete_checkpoints(transaction, moves)  # They may quote a trace that is now another user's.
    await open_sessions.delete_sessions(transaction, merge_targets)
    await session_users.delete_users(transaction, merge_targets)
    # Most sources are a trace whose root has just arrived, and have no results.
    if source_ids := await results.find_sessions_with_results(transaction, merge_targets):
        result_targets = {key: target_id for key, target_id in merge_targets.items() if key in source_ids}
        await documents.delete_words(transaction, result_targets)
        await feedback.delete_session_feedback(transaction, result_targets)
        await results.merge_sessions(transaction, result_targets)
        await outbox.merge_sessions(transaction, result_targets)
        await session_users.merge_aliases(transaction, result_targets)
        outdated_ids.update(result_targets.values())
    await open_sessions.revoke_leases(transaction, outdated_ids)
    return remaining_ids.union(*targets.values())
