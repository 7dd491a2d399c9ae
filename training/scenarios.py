"""Reads `training/sessions/`, whose format `training/README.md` describes."""

import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

from training.examples import CORPUS_DIRECTORY
from trajectory.content.errors import read_result_error
from trajectory.messages import Message, ToolDefinition
from trajectory.model import Error, ModelCall, Session, ToolCall, Turn
from trajectory.values import decode_value

SESSIONS_DIRECTORY = Path(__file__).with_name("sessions")
BASICS = "basics"
"""The files of the plainest sessions, which the tests also have. Their marks cover whole sentences."""
CALL_MARKERS = "RWFPE"
WRITE_MARKERS = "WFPE"
FAILURE_MARKERS = "FPE"

_LINE = re.compile(r"([DSUARWFPE]): ?(.*)")
_MARK = re.compile(r"<([tfi])>(.*?)</[tfi]>", re.DOTALL)


class Line(NamedTuple):
    marker: str
    text: str

    @property
    def plain_text(self) -> str:
        return _MARK.sub(r"\2", self.text.replace("\\n", "\n"))

    def is_marked(self, sentence: str, text: str, marks: str, covers_mark: bool = False) -> bool:
        """Whether `text`, a part of `sentence`, shares half of a marked statement, or else half of itself with one."""
        start = self.plain_text.find(sentence) + max(0, sentence.find(text))
        return any(
            2 * (min(end, start + len(text)) - max(begin, start))
            >= (end - begin if covers_mark else min(len(text), end - begin))
            for begin, end in self.list_marked(marks)
        )

    def list_marked(self, marks: str) -> list[tuple[int, int]]:
        """The start and the end in `plain_text` of each statement that has one of `marks`."""
        ranges, removed = [], 0
        for match in _MARK.finditer(self.text.replace("\\n", "\n")):
            if match[1] in marks:
                ranges.append((match.start() - removed, match.start() - removed + len(match[2])))
            removed += len(match[0]) - len(match[2])
        return ranges

    def build_call(self) -> ToolCall:
        head, _, output = self.text.partition(" =>")
        name, _, arguments = head.partition(" ")
        call = ToolCall(name=name, arguments=_decode_text(arguments or "{}"))
        if self.marker == "E":
            call.error = Error(message=output.strip())
        else:
            call.result = _decode_text(output.strip())
            call.error = read_result_error(call.result)
        return call


class Transcript(NamedTuple):
    scenario: str
    """The file's stem and the scenario's index, which its branches share."""
    label: str
    lines: list[Line]


def load_transcripts() -> list[Transcript]:
    """Those that end on a reply."""
    transcripts = []
    for path in sorted(SESSIONS_DIRECTORY.glob("*.txt")):
        for index, scenario in enumerate(re.split(r"(?m)^===.*\n", path.read_text("utf-8"))[1:]):
            opening, *branches = re.split(r"(?m)^--- ", scenario)
            for label, _, text in (branch.partition("\n") for branch in branches):
                lines = [Line(*match.groups()) for line in (opening + text).split("\n") if (match := _LINE.match(line))]
                transcripts.append(Transcript(f"{path.stem}/{index}", label.strip(), lines))
    return [transcript for transcript in transcripts if transcript.lines[-1].marker == "A"]


def compute_sessions_digest() -> str:
    """Covers the corpora that are trained beside the sessions too."""
    directories = [
        SESSIONS_DIRECTORY,
        *(CORPUS_DIRECTORY / name for name in ("replies", "requests", "results", "tools")),
    ]
    paths = (path for directory in directories for path in sorted(directory.glob("*.txt")))
    return hashlib.sha256("".join(path.read_text("utf-8") for path in paths).encode()).hexdigest()


def split_turns(lines: list[Line]) -> list[list[Line]]:
    turns: list[list[Line]] = []
    for line in lines:
        if line.marker == "U" or (not turns and line.marker not in "DS"):
            turns.append([])
        if line.marker not in "DS":
            turns[-1].append(line)
    return turns


def build_session(lines: list[Line]) -> Session:
    names = [name.strip() for line in lines if line.marker == "D" for name in line.text.split(",")]
    tools = tuple(ToolDefinition(name, None, None) for name in names) or None
    instructions = next((line.plain_text for line in lines if line.marker == "S"), None)
    session, start = Session("training"), 0
    for turn_lines in split_turns(lines):
        turn = Turn("", [], turn_lines[0].plain_text if turn_lines[0].marker == "U" else None)
        for line in turn_lines:
            reply = Message("assistant", line.plain_text if line.marker == "A" else "")
            session.model_calls.append(ModelCall(reply=reply, tools=tools, instructions=instructions))
            turn.steps.append(session.model_calls[-1])
            if line.marker in CALL_MARKERS:
                session.tool_calls.append(line.build_call())
                turn.steps.append(session.tool_calls[-1])
        for step in turn.steps:
            step.start = step.end = start = start + 1
        turn.output = turn_lines[-1].plain_text if turn_lines[-1].marker == "A" else None
        session.turns.append(turn)
    return session


def _decode_text(text: str) -> Any:
    value = decode_value(text)
    return value.replace("\\n", "\n") if isinstance(value, str) else value
