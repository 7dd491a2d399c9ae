"""What reading stored sessions needs. A command has only this, and `serve` has it as a part of its pipeline."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from detectors.engine import Engine
from sidelong.config import Config
from sidelong.engine_factory import create_stored_engine
from storage.backends.factory import open_database
from storage.database import Database


@dataclass(frozen=True)
class QueryContext:
    config: Config
    database: Database
    engine: Engine


@asynccontextmanager
async def open_query_context(config: Config) -> AsyncIterator[QueryContext]:
    async with open_database(config.db, must_exist=True) as database:
        yield QueryContext(config, database, await create_stored_engine(config, database))
