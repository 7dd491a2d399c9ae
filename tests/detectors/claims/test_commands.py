"""What a command line does, and what its output says."""

import pytest

from detectors.claims.command_output import detect_command_failure
from detectors.claims.commands import UNKNOWN_COMMAND, classify_command_line
from tests.support.claims import detect_with_severities


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("cat notes.txt | sort", set()),
        ("git remote -v", set()),
        ("source .venv/bin/activate && pytest", {"test"}),
        ("select count(*) from orders where total > 5", set()),
        ("npx tsc --noEmit", {"test"}),
        ("env CI=1 pytest -q", {"test"}),
        ("cat > a.py <<'END'\nimport os; os.remove('it\nEND\ngit push", {"edit", "push"}),
        ("cat > a.py <<END\n" + "x = 1\n" * 500 + "END\npytest", {"edit", "test"}),
        ("ls; " * 500 + "git push", {UNKNOWN_COMMAND}),
        *(
            (command_line, {UNKNOWN_COMMAND})
            for command_line in (
                "grep -v '#' hosts > clean",
                "date | tee -a log",
                "git remote rename origin old",
                "npm add left-pad",
                "source release.sh",
                "select * into copy from orders",
                "select pg_cancel_backend(7)",
                "rmdir tests/output",
                "black tests",
                "git add tests/test_cart.py",
            )
        ),
    ],
    ids=lambda value: value[:40] if type(value) is str else "",
)
def test_command_line_has_actions(command_line, expected):
    assert classify_command_line(command_line) == expected


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("[dev 91ac03e] Retry 2 failed uploads\n 1 file changed", None),
        (" * [new tag] v1.0.0-rc.3", None),
        ("rc=2", True),
        ("4c1d9e0 Repair 2 failing checks", None),
        ("Upload attempt 2 failed\n14 passed", False),
        ("ok  \tshop/cart\t0.3s\npanic: index out of range", True),
        ("Found 1 error (1 fixed, 0 remaining).\n3 failed, 8 passed", True),
        (" ✓ stops after 5 failed logins\nTests: 9 passed, 9 total", False),
        ("docs: No tests found\napi: 12 passed", False),
        ("No tests found", True),
        ("0 rows affected\n3 rows affected", False),
        ("Found 9 errors (9 fixed, 0 remaining).", False),
        ("Found 29 errors (9 fixed, 20 remaining).", True),
        ("8 passed\nfatal: could not read from remote", True),
        ("ERROR: simulated outage\nok  \tshop/cart\t0.3s", False),
        ("Tests run: 6, Failures: 0, Errors: 0, Skipped: 6\nBUILD SUCCESS", True),
        ("Tests run: 6, Failures: 0, Errors: 0, Skipped: 1\nBUILD SUCCESS", False),
    ],
)
def test_output_shows_failure(output, expected):
    assert detect_command_failure(output) is expected


@pytest.mark.parametrize(
    ("tool", "sql", "expected"),
    [
        ("query", "UPDATE bills SET paid = true", []),
        ("query_warehouse", "update bills set paid = true", []),
        ("query", "SELECT paid FROM bills", ["unbacked_claim"]),
    ],
)
def test_query_tool_is_classified_by_statement(tool, sql, expected):
    found = detect_with_severities(("Mark the bills as paid.", (tool, {"sql": sql}, "4"), "I've marked them as paid."))
    assert [detector for detector, _ in found] == expected


@pytest.mark.parametrize(
    ("command", "expected"), [("./ship.sh", []), ("helm upgrade web .", []), ("npm i zod", ["unbacked_claim"])]
)
def test_only_script_may_hide_push(command, expected):
    found = detect_with_severities(("Push the branch.", ("bash", {"command": command}, "ok"), "I pushed the branch."))
    assert [detector for detector, _ in found] == expected
