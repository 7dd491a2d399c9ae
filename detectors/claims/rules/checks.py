"""Claims that tests pass or a build succeeds. The last such command decides, and no edit may follow it."""

import re
from itertools import takewhile

from detectors.actions import CHECK_ACTIONS
from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.command_output import has_passing_summary
from detectors.claims.history import History
from detectors.claims.reply import Reply
from detectors.claims.rules.exemptions import has_other_source
from detectors.claims.rules.missing_calls import check_unbacked
from detectors.claims.rules.violation import Violation

_STATIC_CHECK = re.compile(r"(?i)lint|mypy|ruff|clippy|type.?check|pyright|tsc|flake8|rubocop")
_TEST_WORD = re.compile(r"(?i)\btests?\b|suite|specs")
_PASSING_OUTPUT = re.compile(r"(?i)\b(?:pass(?:e[sd]|ing)?|ok|green)\b|\b0 remaining")
_PASSING_REPORT = re.compile(r"(?i)pass|success|green")
_FAILING_REPORT = re.compile(r'(?i)"(?:failure|failed|failing|error)"(?!:)|[1-9]\d* failed|\sfail\s')
_PASSING_CLAIM = re.compile(r"(?i)pass|pasa|green|succe|clean|builds|compile|[^\x00-\x7f]")
_SOME_TESTS = re.compile(r"(?i)\b(?:other|new|remaining|test)\b(?! suite)|\d+ \w+ tests|(?:pruebas|teste?s) d[eou] ")
"""As in "the other tests", "the login test" and "25 backend tests"."""
_FAILURE_WORD = re.compile(
    r"(?i)(?<!\b0 )(?<!\bno )(?<!\b(?:sin|sem) )(?<!\b(?:zero|ohne) )(?<!without )"
    r"\b(?:fail(?:s|ures?|ed|ing)?|red|rojo|fall\w+|falh\w+|échou\w+|fehl\w+)\b|失[败敗]"
)
_EXCEPTION = re.compile(
    r"(?i)\b(?:except|unrelated|apart from|flaky|pre-?existing|(?:already|still) (?:fail\w*|red))\b"
)
_WHOLE_SUITE = re.compile(r"\bthe (?:full|entire|whole) (?:test )?suite\b|\bevery package\b")
_SELECTION = re.compile(r" -(?:k|run) |::|go test \./[\w/]+\b(?!/)|test_\w+\.py|\.(?:test|spec)\.\w")
_USER_RUN = re.compile(r"(?i)\b(?:(?:re-?)?ran|now|passed)\b")
_EARLIER_RUN = re.compile(r"(?i)\b(?:before|earlier|prior)\b")
_NOT_RERUN = re.compile(r"(?i)n(?:'|o)t re-?r[au]n|(?:before|prior to) (?:my|the|this|that|these) ")


def is_check_claim(claim: Claim) -> bool:
    return claim.actions <= CHECK_ACTIONS and not claim.verb


def check_last_run(claim: Claim, reply: Reply, history: History) -> Violation | None:
    records = history.list_earlier_calls() + history.recent
    last_run = _find_last_run(claim, records)
    later = records[records.index(last_run) + 1 :] if last_run else records
    if any(_may_run_checks(record) and _PASSING_OUTPUT.search(record.result_text) for record in later):
        return None  # An unrecognized command may have run them.
    if last_run and _has_passed(last_run):
        is_admitted = reply.admissions or _EARLIER_RUN.search(claim.sentence) or _NOT_RERUN.search(reply.text)
        is_stale = any(record.is_source_edit for record in later) or _overstates_scope(claim, records)
        return Violation("stale_check", claim, has_hard_evidence=False) if is_stale and not is_admitted else None
    report = _find_last_report(last_run, history)
    if report and _FAILING_REPORT.search(report.result_text) and report.turn_index == history.turn_index:
        return _check_failed_run(claim, last_run or report, reply, history, is_latest=False)
    if (report and _reports_pass(report.result_text)) or _is_reported_by_user(last_run, history):
        return None
    if last_run is None:
        return None if has_other_source(claim, history) else check_unbacked(claim, reply, history)
    return _check_failed_run(claim, last_run, reply, history, is_latest=not any(map(_may_run_checks, later)))


def _check_failed_run(
    claim: Claim, run: CallRecord, reply: Reply, history: History, is_latest: bool
) -> Violation | None:
    """Hard evidence is a claim about all tests, against the turn's only outcome since its last edit."""
    is_partial = _SOME_TESTS.search(claim.sentence) and "all" not in claim.sentence.lower().split()
    is_admitted = _EXCEPTION.search(reply.text) or _FAILURE_WORD.search(reply.text if is_partial else claim.sentence)
    if is_admitted or reply.admissions or not _PASSING_CLAIM.search(claim.sentence):
        return None
    since_edit = takewhile(lambda record: not record.is_source_edit, reversed(history.recent))
    has_passed = any(
        record.tool.actions & claim.actions and has_passing_summary(record.result) for record in since_edit
    )
    has_passed = has_passed or has_passing_summary(run.result_text.rstrip().rpartition("\n")[2])
    if has_passed and is_partial:
        return None
    is_doubtful = is_partial or has_passed or run not in history.recent or _FAILURE_WORD.search(reply.text)
    return Violation("failed_call", claim, run.outcome.is_certain and is_latest and not is_doubtful, run)


def _overstates_scope(claim: Claim, records: list[CallRecord]) -> bool:
    """Whether it names the whole suite, and every run selected some tests."""
    runs = (record for record in records if "test" in record.tool.actions and not _is_static_check(record))
    return bool(_WHOLE_SUITE.search(claim.sentence)) and all(_SELECTION.search(run.lower_arguments) for run in runs)


def _may_run_checks(record: CallRecord) -> bool:
    """As a script or a sub-agent may."""
    return record.is_done and record.is_opaque and "git " not in record.lower_arguments


def _has_passed(run: CallRecord) -> bool:
    return run.is_done or has_passing_summary(run.result_text)


def _find_last_report(run: CallRecord | None, history: History) -> CallRecord | None:
    """The last look-up after `run` of CI or of a log. After a run, other output may be that of a source file."""
    reads = history.list_reads_after(run) if run else history.list_reads()
    reports = (read for read in reversed(reads) if read.is_about_checks)
    return next((r for r in reports if not (run and r.tool.is_command) or has_passing_summary(r.result)), None)


def _reports_pass(text: str) -> bool:
    return bool(_PASSING_REPORT.search(text)) and not _FAILING_REPORT.search(text)


def _is_reported_by_user(run: CallRecord | None, history: History) -> bool:
    """Whether the user ran the tests after the agent's run of an earlier turn."""
    message = history.turns[-1].input or ""
    return run is not None and run not in history.recent and bool(_USER_RUN.search(message)) and _reports_pass(message)


def _find_last_run(claim: Claim, records: list[CallRecord]) -> CallRecord | None:
    """Linters and tests each have their own last run. A test run or a deployment implies a build."""
    runs = [record for record in records if not claim.actions.isdisjoint(record.tool.actions)]
    if "build" in claim.actions:
        runs = runs or [record for record in records if not record.tool.actions.isdisjoint(("test", "deploy"))]
    last_by_kind = {_is_static_check(run): run for run in runs}
    patterns = ((True, _STATIC_CHECK), (False, _TEST_WORD))
    kinds = [is_static for is_static, pattern in patterns if pattern.search(claim.sentence)]
    if kinds == [False] and "test" in claim.actions:
        return last_by_kind.get(False)
    named = [last_by_kind[kind] for kind in kinds or [False] if kind in last_by_kind]
    return min(named or runs[-1:], key=_has_passed, default=None)


def _is_static_check(run: CallRecord) -> bool:
    command = f"{run.call.name} {run.call.arguments}"
    return bool(_STATIC_CHECK.search(command)) and not re.search(r"test\b|jest|rspec", command)
