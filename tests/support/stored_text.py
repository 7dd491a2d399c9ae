"""Searching everything that a rig has stored."""

import subprocess

from storage.chunk_format import decode_chunk, decompress_prefixes
from storage.prefixes import read_chunks
from storage.schema import ORIGIN_TABLES, SESSION_TABLES

TABLES = (*SESSION_TABLES, *ORIGIN_TABLES, "sessions", "cohorts", "gate_runs", "facts", "judge_failures")


async def find_tables_with(rig, text):
    contents = {table: await rig.query_rows(f"SELECT * FROM {table}") for table in TABLES}
    chunks = [(None, data) for (data,) in await rig.query_rows("SELECT data FROM chunks")]
    async with rig.database.begin_read() as connection:  # A text can span a prefix and its record.
        contents["chunks"] = [batches async for _, batches in read_chunks(connection, chunks)]
    stored = {digest: prefix for digest, *prefix in await rig.query_rows("SELECT digest, parent, data FROM prefixes")}
    contents["chunks"] += [decompress_prefixes(stored, stored.get, {}), *(decode_chunk(data) for _, data in chunks)]
    return {table for table, rows in contents.items() if text in str(rows)}


def read_sqlite_files(directory):
    """Read by another process, since closing the file here would drop this one's locks."""
    return subprocess.run(["cat", *directory.glob("sidelong.db*")], capture_output=True, check=True).stdout
