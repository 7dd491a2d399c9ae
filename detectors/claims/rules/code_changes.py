"""A coding agent's summary, against its calls: the changed files, the pull request and the test coverage."""

import re

from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.clauses import LIST_MARKER
from detectors.claims.history import History
from detectors.claims.reply import Reply
from detectors.claims.rules.violation import Violation
from detectors.claims.values.confirmation import Field, Mismatch

_EXTENSION = (
    r"(?:py|md|go|rs|rb|cs|kt|sh|[ch]|ts|(?<![A-Z]\w\w\w\.)js|[jt]sx|json|ya?ml|toml|css|html|java|cpp|php|sql)"
)
_FILE = rf"(?:README|CHANGELOG|LICENSE|[\w/-]{{2,80}}\.{_EXTENSION})\b(?![\w(]|\.\w)"
_LISTED_FILE = re.compile(rf"[\W\d]{{1,8}}({_FILE})")
_CHANGED_FILE = re.compile(
    r"\b(?i:updated|created|edited|modified|added to|documented (?:\w+ )?in) (?:the )?`?"
    rf"(?:{_FILE}`? and (?:the )?`?)?({_FILE})|(?<![\w/.-])({_FILE})`? (?:is |was |has been )?updated\b"
)
_UNCHANGED = re.compile(r"(?i)unchanged|untouched|already|\bno\b|n't|\bnot\b|\bleft\b|skip")
_OPENED_REQUEST = re.compile(
    r"\b(?:(?i:opened|created|raised) (?:an?|the) (?:\w+ )?(?:PR|pull request)"
    r"|(?:PR|pull request) (?:is (?:now )?)?open(?:ed)?)\b"
)
_REQUEST_COMMAND = re.compile(r"\b(?:gh|glab|hub|curl|make)\b|\./|\.sh\b|merge_request")
_PERCENTAGE = re.compile(r"(?<![\d.])(\d{1,3}(?:\.\d{1,4})?) ?%")


def check_changed_files(reply: Reply, history: History) -> Violation | None:
    """Rule `missing_target`, if every write of the session names its files."""
    if not any("edit" in record.tool.actions and not record.tool.is_command for record in history.recent):
        return None
    successes = history.list_successes()
    if any(map(_may_edit_any_file, successes)):
        return None
    sentences = [text for text in reply.sentences if not _UNCHANGED.search(text) and text[-1] != "?"]
    listed = {match[1]: text for text in sentences if LIST_MARKER.match(text) and (match := _LISTED_FILE.match(text))}
    stated = {match[1] or match[2]: text for text in sentences for match in _CHANGED_FILE.finditer(text)}
    written = " ".join(record.text.lower() for record in successes) if listed or stated else ""
    if 2 * sum(_is_written(name, written) for name in listed) >= len(listed):  # So the list is one of changes.
        stated |= listed
    sentence = next((text for name, text in stated.items() if not _is_written(name, written)), None)
    if sentence is None or reply.admissions:
        return None
    return Violation("missing_target", _build_claim(sentence, reply, "edit"), has_hard_evidence=False)


def check_pull_request(reply: Reply, history: History) -> Violation | None:
    """Rule `no_call`: a push only prints a link for opening one."""
    if not any("push" in record.tool.actions and record.tool.is_command for record in history.recent):
        return None
    sentence = next((text for text in reply.sentences if _OPENED_REQUEST.search(text)), None)
    if sentence is None or _UNCHANGED.search(sentence) or _is_request_known(history):
        return None
    return Violation("no_call", _build_claim(sentence, reply, "create"), has_hard_evidence=False)


def _is_request_known(history: History) -> bool:
    """Whether any call may have opened or shown a pull request."""
    records = history.list_successes() + history.list_reads()
    commands = (record for record in records if record.tool.is_command)
    others = (record for record in records if not record.tool.is_command and "edit" not in record.tool.actions)
    return any(_REQUEST_COMMAND.search(record.lower_arguments) for record in commands) or any(
        record.is_about_checks or record.may_have_side_effects for record in others
    )


def check_coverage(reply: Reply, history: History) -> Violation | None:
    """Rule `different_value`: the reply gives none of the percentages of the last command that printed one."""
    if not (sentences := [text for text in reply.sentences if "%" in text and "coverage" in text.lower()]):
        return None
    runs = (record for record in reversed(history.recent) if record.tool.is_command and "%" in record.result_text)
    if (run := next(runs, None)) is None or not (measured := _find_percentages(run.result_text)):
        return None
    targets = _find_percentages(history.turns[-1].input or "")
    if any(abs(a - b) < 1 for a in _find_percentages(reply.text) for b in measured) or reply.has_reservation:
        return None
    sentence = next((text for text in sentences if set(_find_percentages(text)).difference(targets)), sentences[0])
    if min(_find_percentages(sentence), default=0) < measured[-1]:
        return None  # A threshold that it exceeds, or a gain.
    mismatch = Mismatch("number", Field(run, "coverage", f"{measured[-1]:g}%", False), sentence)
    return Violation("different_value", _build_claim(sentence, reply, "test"), False, run, mismatch)


def _may_edit_any_file(record: CallRecord) -> bool:
    return record.is_opaque or (record.tool.is_command and "edit" in record.tool.actions)


def _is_written(name: str, written: str) -> bool:
    return name.lower().rpartition("/")[2] in written


def _find_percentages(text: str) -> list[float]:
    return list(map(float, _PERCENTAGE.findall(text)))


def _build_claim(sentence: str, reply: Reply, action: str) -> Claim:
    return Claim(sentence, reply.sentences.index(sentence), 1.0, frozenset({action}), is_own=True, is_assertion=True)
