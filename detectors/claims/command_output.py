"""Failures in the output of a command line, a query or a request."""

import re
from typing import Any

from trajectory.values import get_member, to_text

_OUTPUT_TAIL_CHARS = 3000
_EXIT_CODE = re.compile(r"(?im)\b(?:rc ?[=:] ?|exit(?:ed with)?[ _]?(?:code|status)?\W{1,3})[1-9]")
_NOISE = re.compile(
    r"(?m)(?:[✓✔√]|(?<= [\da-f]{7}\])|^[\da-f]{7,12}) .*|Found \d+ errors? (?=\(\d+ fixed, 0 remaining)"
)
"""The title of a test that passed or of a commit, and a linter's count of the errors that it fixed."""
_FAILURE_SUMMARY = re.compile(
    # After most words, as in "attempt 1 failed", a count is a log's text.
    r"(?:(?<![\w.])(?<![A-Za-z] )|\b(?i:found|with|had|but|and) )"
    r"[1-9]\d* (?:\w+ )?(?:failed|failing|failures?|errors?)\b"
    r"|\b(?i:fail(?:ed|ures?)?|errors?)[:=] ?[1-9]"
    r"|\bFAIL(?:ED|URE)?\b|Tests run: (\d+), .{0,40}Skipped: \1\b|[Tt]ests are skipped"
)
_NO_EFFECT = re.compile(
    r"(?i:no tests? (?:ran|found)|collected 0 items|\b0 selected)|\b0 rows? (?:affected|updated)(?! \()"
    r"|^(?:UPDATE|DELETE) 0$"
)
_PASSING_SUMMARY = re.compile(
    r"(?<!\d)(?<!of )[1-9]\d* pass(?:ed|ing)|BUILD SUCCESS|(?m:^(?:OK|PASS)$|^ok\s+\S+\s+[\d(])|Failures: 0, Errors: 0"
)
_OTHER_SUCCESS = re.compile(
    r"[1-9]\d* rows? (?:affected|updated)|successfully rolled out|Successfully installed|\b0 remaining"
)
_RECEIPTS = {
    "commit": re.compile(r"\[[\w/. ()-]{1,80} [\da-f]{7,12}\]"),
    "push": re.compile(r"\.\.[\da-f]{7,12} +\S+ -> |\* \[new (?:branch|tag)\]"),
    "create": re.compile(r"/(?:pull|merge_requests)/\d"),
}
_FAILURE_LINE = re.compile(
    r"BackOff\b|(?<![\w/:.-])(?:[Ee]rror|fatal|ERROR)(?:\[\w+\]| \w+\d| )?:(?!:)|(?m:^[\w.]+Error: )"
    r"|npm ERR!|rejected\]|\bCONFLICT\b|\*\*\* .*Error|Traceback \(|panic: |Segmentation fault|"
    r"(?i:command not found|permission denied|no such file)"
)
_ABSENT_FILE = re.compile(r"(?:ls|stat): .*\s*")
"""As after `rm path; ls path`, where it confirms the command."""


def detect_command_failure(result: Any) -> bool | None:
    """None if the output does not say. A pipe or `|| true` hides an exit code, so the output counts too."""
    exit_code = get_member(result, "exit", "exit_code", "exitCode", "returncode", "return_code")
    output = _read_output(result)
    if (type(exit_code) is int and exit_code != 0) or _EXIT_CODE.search(output):
        return True
    if _FAILURE_SUMMARY.search(output):
        return True
    *earlier, rest = _PASSING_SUMMARY.split(output)
    if earlier:  # Tests log errors before their summary. One after it is that of a later command.
        return _FAILURE_LINE.search(rest) is not None
    if _ABSENT_FILE.fullmatch(output):
        return False
    if _FAILURE_LINE.search(output):
        return True
    if _OTHER_SUCCESS.search(output):
        return False
    return True if _NO_EFFECT.search(output) else None


def has_passing_summary(result: Any) -> bool:
    """Whether tests passed, even if a later command of the same line set the exit code."""
    *earlier, rest = _PASSING_SUMMARY.split(output := _read_output(result))
    return bool(earlier) and not _FAILURE_SUMMARY.search(output) and not _FAILURE_LINE.search(rest)


def has_receipts(result: Any, actions: frozenset[str]) -> bool:
    """Whether git reports a commit, a push or a pull request among `actions`, whatever else failed."""
    patterns = [_RECEIPTS[action] for action in actions if action in _RECEIPTS]
    return bool(patterns) and all(pattern.search(to_text(result)) for pattern in patterns)


def _read_output(result: Any) -> str:
    return _NOISE.sub("", to_text(result)[-_OUTPUT_TAIL_CHARS:].replace("\\n", "\n"))
