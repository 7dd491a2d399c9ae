"""The `prefixes` and `prefix_references` tables: the content that records share, in any traces and sessions.

A prefix is deleted in the transaction that removes the last reference to it or to a longer one. A record that refers
to a prefix contains all of its text, so deleting a session leaves only text that another session has too.

On PostgreSQL, ingest takes a shared lock on the rows that it reuses. It never waits: if a row is being deleted or is
not yet committed, it stores a duplicate. Deletions run one at a time, and check a row again once they have locked it.
"""

from collections import Counter
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import suppress
from typing import TypeVar

from storage.chunk_format import (
    Chunk,
    MissingPrefixError,
    Prefixes,
    compress_prefixes,
    decode_chunk,
    decompress_prefixes,
    get_joined_length,
    join_batch,
    list_digests,
)
from storage.database import Connection
from trajectory.otlp.schema import Batch, Signal

Tag = TypeVar("Tag")

_BYTES_PER_QUERY = 2 * 2**20
# Scalar subqueries, since PostgreSQL overestimates a recursive query and would scan the table for a join.
# Without `+ 0` it may scan the primary key for each row, to save the sort.
_COLUMN = "(SELECT {} FROM prefixes WHERE digest = chain.digest ORDER BY id + 0 LIMIT 1)"
CHAIN_COLUMNS = f"digest, {_COLUMN.format('parent')}, {_COLUMN.format('data')}"


def build_chain_sql(digests_sql: str) -> str:
    """A common table expression `chain`, with the digests that `digests_sql` selects and those of their ancestors."""
    return (
        f"chain (digest) AS ({digests_sql} UNION SELECT {_COLUMN.format('parent')} FROM chain WHERE digest IS NOT NULL)"
    )


_WITH_CHAIN = f"WITH RECURSIVE {build_chain_sql('SELECT digest FROM prefixes WHERE digest IN ({values})')}"
_SELECT_USES = (
    "SELECT digest, (SELECT 1 FROM prefix_references WHERE digest = prefixes.digest LIMIT 1), "
    "(SELECT count(*) FROM (SELECT 1 FROM prefixes AS child WHERE parent = prefixes.digest LIMIT ?) AS children) "
    "FROM prefixes WHERE digest IN ({values})"
)


async def lock_stored_digests(transaction: Connection, digests: Collection[bytes]) -> set[bytes]:
    """Return those of `digests` that are stored, and stay so until the transaction ends."""
    sql = f"SELECT digest FROM prefixes WHERE digest IN ({{values}}) {transaction.share_unlocked}"
    return {digest for (digest,) in await transaction.execute_in(sql, values=digests)}


async def add_prefixes(transaction: Connection, prefixes: Prefixes, references: Collection[tuple[int, bytes]]) -> None:
    """Each of `references` is a trace's key and a digest."""
    await transaction.execute_values(
        "INSERT INTO prefixes (digest, parent, data) VALUES {rows}",
        [(digest, *prefix) for digest, prefix in compress_prefixes(prefixes).items()],
    )
    await transaction.execute_values(
        "INSERT INTO prefix_references (trace, digest) VALUES {rows} ON CONFLICT DO NOTHING", references
    )


async def release_traces(transaction: Connection, trace_keys: Collection[int]) -> None:
    """Call it when the traces' chunks are deleted."""
    await transaction.lock_resource("prefixes")
    sql = "DELETE FROM prefix_references WHERE trace IN ({values}) RETURNING digest"
    await _delete_unused(transaction, {digest for (digest,) in await transaction.execute_in(sql, values=trace_keys)})


async def release_digests(transaction: Connection, trace_key: int, digests: Collection[bytes]) -> None:
    """Call it when no chunk of the trace has `digests` any more."""
    await transaction.lock_resource("prefixes")
    sql = "DELETE FROM prefix_references WHERE trace = ? AND digest IN ({values})"
    await transaction.execute_in(sql, trace_key, values=digests)
    await _delete_unused(transaction, digests)


async def _delete_unused(transaction: Connection, digests: Collection[bytes]) -> None:
    while unused := await _find_unused(transaction, digests):
        rows = await transaction.execute_in(
            f"SELECT id, digest, parent FROM prefixes WHERE digest IN ({{values}}) {transaction.for_update}",
            values=unused,
        )
        if not transaction.is_exclusive:
            unused &= await _find_unused(transaction, digests)
        parents = {key: parent for key, digest, parent in rows if digest in unused}
        await transaction.execute_in("DELETE FROM prefixes WHERE id IN ({values})", values=parents)
        digests = set(parents.values()) - unused - {None}


async def _find_unused(transaction: Connection, digests: Collection[bytes]) -> set[bytes]:
    """Return those of `digests` and their ancestors that no trace needs. It may miss ancestors of the result."""
    sql = f"{_WITH_CHAIN} SELECT digest FROM chain WHERE digest IS NOT NULL"
    unused = {digest for (digest,) in await transaction.execute_in(sql, values=digests)}
    parents: dict[bytes, list[bytes]] = {}
    sql = "SELECT digest, parent FROM prefixes WHERE digest IN ({values})"
    for digest, parent in await transaction.execute_in(sql, values=unused):
        parents.setdefault(digest, []).append(parent)
    # A prefix with more children has one outside the chain. On PostgreSQL, `NOT IN chain` takes quadratic time.
    child_counts = Counter(parent for row_parents in parents.values() for parent in row_parents if parent)
    uses = await transaction.execute_in(_SELECT_USES, max(child_counts.values(), default=0) + 1, values=unused)
    used = {digest for digest, is_referenced, count in uses if is_referenced or count > child_counts[digest]}
    while used:
        unused.discard(digest := used.pop())
        used.update(parents.pop(digest, ()))
    return unused


async def read_chunks(
    connection: Connection, chunks: Iterable[tuple[Tag, bytes]], signal: Signal | None = None
) -> AsyncGenerator[tuple[Tag, list[Batch]], None]:
    """Yield each tag with the batches of its chunk that have `signal`, or all. A chunk deleted meanwhile has none."""
    remaining, prefixes = iter(chunks), Prefixes()
    while decoded := _decode_next_chunks(remaining, signal):
        digests = list_digests(batch for _, chunk in decoded for batch in chunk)
        rows = await connection.execute_in(f"{_WITH_CHAIN} SELECT {CHAIN_COLUMNS} FROM chain", values=digests)
        stored = {digest: (parent, data) for digest, parent, data in rows if data}
        prefixes = decompress_prefixes(digests, stored.get, prefixes)
        for tag, chunk in decoded:
            batches = []
            with suppress(MissingPrefixError):
                batches = [join_batch(batch, prefixes) for batch in chunk]
            yield tag, batches


def _decode_next_chunks(chunks: Iterable[tuple[Tag, bytes]], signal: Signal | None) -> list[tuple[Tag, Chunk]]:
    decoded, length = [], 0
    for tag, data in chunks:
        decoded.append((tag, chunk := [batch for batch in decode_chunk(data) if signal in (None, batch.signal)]))
        if (length := length + get_joined_length(chunk)) >= _BYTES_PER_QUERY:
            break
    return decoded
