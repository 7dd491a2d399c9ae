"""Finds the sessions that the `forget` command selects, and erases them."""

from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from collector.ingest.redaction.records import Redactor
from sidelong.cli.terminal import escape_for_terminal, show_progress_bar
from sidelong.config import Config
from sidelong.gate.stored_runs import decode_recording
from sidelong_common.errors import UsageError
from storage import erasure, expired_attributes, gate_runs, metadata, prefixes, session_users, traces
from storage.backends.factory import open_database
from storage.database import Connection, Database, DiskError
from trajectory.otlp.schema import Batch
from trajectory.otlp.spans import find_attributes
from trajectory.values import to_name

_BATCH_SIZE = 200


class ErasureResult(NamedTuple):
    session_ids: set[str]
    unsearchable_counts: dict[str, int]
    """By attribute name, how many other sessions may have had it in content that has expired."""


async def forget_sessions(
    config: Config, session_ids: list[str], attributes: list[str], dry_run: bool
) -> ErasureResult:
    pairs = [attribute.partition("=") for attribute in attributes]
    if not all(key and value for key, _, value in pairs):
        raise UsageError("--attribute: expected KEY=VALUE, such as user.id=8841")
    async with open_database(config.db, must_exist=True) as database:
        hash_key = await metadata.get_hash_key(database)
        masker = Redactor(config.redaction, hash_key).masker
        expected: dict[str, set[str]] = {}
        for key, _, value in pairs:  # It is stored as it was sent, hashed or masked, by the settings at that time.
            expected.setdefault(key, set()).update(
                (value, masker.create_mask("hashed", value), masker.mask_member(key, value))
            )
        found_ids = await _find_by_attributes(database, expected, hash_key) if expected else set()
        async with database.begin_read() as connection:
            for given_id in session_ids:
                masked_ids = masker.create_mask("hashed", given_id), to_name(masker.mask_value(given_id))
                id_variants = {to_name(given_id), *masked_ids}
                matching_ids = [await traces.resolve_session_id(connection, variant) for variant in id_variants]
                matching_ids += [
                    variant for variant in id_variants if await erasure.is_session_referenced(connection, variant)
                ]
                matching_ids += await session_users.find_declaring_sessions(connection, id_variants)
                if not any(matching_ids):
                    raise UsageError(f"{escape_for_terminal(given_id)}: no such session, so nothing was erased")
                found_ids.update(filter(None, matching_ids))
            unsearchable_counts = {}
            for key in expected:
                if remaining_ids := await expired_attributes.find_unsearchable_sessions(connection, key) - found_ids:
                    unsearchable_counts[key] = len(remaining_ids)
        if found_ids and not dry_run:
            sorted_ids = sorted(found_ids)
            for start in range(0, len(sorted_ids), _BATCH_SIZE):
                await _erase_batch(database, sorted_ids[start : start + _BATCH_SIZE])
            await database.run_transaction(erasure.delete_unused_cohorts)
            await database.scrub()
    return ErasureResult(found_ids, unsearchable_counts)


async def _erase_batch(database: Database, session_ids: list[str]) -> None:
    """On a full disk, in smaller transactions."""

    async def erase_sessions(transaction: Connection) -> None:
        await erasure.erase_sessions(transaction, session_ids)
        await metadata.request_scrub(transaction)  # For the sidecar, in case this command's own scrub fails.

    try:
        await database.run_transaction(erase_sessions)
    except DiskError:
        if len(session_ids) > 1:
            for session_id in session_ids:
                await _erase_batch(database, [session_id])
        else:
            while await database.run_transaction(partial(erasure.delete_one_row, session_id=session_ids[0])):
                pass
            await database.run_transaction(erase_sessions)


async def _find_by_attributes(database: Database, expected: dict[str, set[str]], hash_key: str) -> set[str]:
    """Reads every stored record, since any of them may have the attribute."""
    found_ids: set[str] = set()
    async with database.begin_read() as connection:
        for source in (_iter_stored_batches(connection), _iter_gate_batches(connection)):
            async for session_id, batches in source:
                if any(value in expected[key] for key, value in find_attributes(batches, expected)):
                    found_ids.add(session_id)
        # Last, so that it includes what expired during the scan.
        digests = [
            expired_attributes.compute_digest(hash_key, key, value) for key in expected for value in expected[key]
        ]
        return found_ids | await expired_attributes.find_sessions(connection, digests)


async def _iter_stored_batches(connection: Connection) -> AsyncIterator[tuple[str, list[Batch]]]:
    position = 0
    with show_progress_bar("Searching", await traces.get_last_chunk_key(connection)) as advance:
        while chunks := await traces.load_chunks_after(connection, position, _BATCH_SIZE):
            async for item in prefixes.read_chunks(connection, [(session_id, data) for _, session_id, data in chunks]):
                yield item
            advance(chunks[-1][0] - position)
            position = chunks[-1][0]


async def _iter_gate_batches(connection: Connection) -> AsyncIterator[tuple[str, list[Batch]]]:
    key = 0, "", 0
    while rows := await gate_runs.load_recordings_after(connection, key, _BATCH_SIZE):
        for run_id, case_id, attempt, session_id, recording in rows:
            key = run_id, case_id, attempt
            yield session_id, [batch for trace in decode_recording(recording).traces for batch in trace.batches]
