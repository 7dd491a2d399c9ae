import gc

import pytest
from hypothesis import HealthCheck, settings

from testkit import databases
from testkit.endpoint import Endpoint

SLOW_ON_POSTGRES = (
    "tests/scoring/",
    "tests/collector/exporters/",
    "tests/collector/evaluation/retention/test_continued_sessions.py",
    "tests/sidelong/gate/",
    "tests/sidelong/test_mcp.py",
    "tests/sidelong/test_issue_commands.py",
)
"""The PostgreSQL variants of these tests are `slow`. Storage, ingest, issues and the pages keep theirs in CI."""

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def postgres():
    with databases.run_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def each_database(request, monkeypatch):
    """Runs the test twice, with `open_rig` and `Sidecar` on each kind of database."""
    if request.param == "postgres":
        monkeypatch.setattr(databases, "in_use", request.getfixturevalue("postgres"))
    return request.param


def pytest_itemcollected(item):
    parameters = getattr(item, "callspec", None)
    is_postgres = parameters is not None and parameters.params.get("each_database") == "postgres"
    if is_postgres and item.nodeid.startswith(SLOW_ON_POSTGRES):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection traverses every module and test item.
