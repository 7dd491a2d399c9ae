import os
import pty
import subprocess

import pytest
from rich.cells import cell_len

from sidelong.cli.report import TextReport
from testkit.exports import encode_json_line
from testkit.paths import ROOT
from testkit.process import COMMAND, run_sidelong
from testkit.spans import Trace, build_request
from trajectory.findings import Evaluation, Evidence, Finding, Unchecked
from trajectory.model import Error, ModelCall, Session, ToolCall, Turn


def build_call(name, span_id, **fields):
    return ToolCall(name=name, trace_id="t", span_id=span_id, **{"arguments": {}, "result": "ok"} | fields)


def build_finding(*citations):
    evidence = [Evidence("t", *citation) for citation in citations]
    return Finding(detector="rule", severity="critical", summary="wrong", evidence=evidence)


def build_evaluation(*findings, reply="Done.", calls=(), unchecked=(), **fields):
    fields = {"id": "s", "service": "clinic", "model_calls": [ModelCall()]} | fields
    session = Session(turns=[Turn("t", [], "Book it.", reply)], tool_calls=calls, **fields)
    return Evaluation(session, findings, [Unchecked(detector=name, reason=reason) for name, reason in unchecked])


@pytest.fixture
def render_report(capsys):
    def render_lines(*evaluations):
        report = TextReport()
        for evaluation in evaluations:
            report.add(evaluation)
        report.close()
        return capsys.readouterr().out.splitlines()

    return render_lines


def test_report_prints_rows_with_evidence(render_report):
    calls = [
        build_call("find_slots", "1", arguments={"day": "Tuesday", "most": 2}, result=[10]),
        build_call("book_slot", "2", arguments=None, result=None, error=Error(message="taken")),
    ]
    claim = build_finding(("3", "nothing was booked", "Booked."), ("2", "it failed", None), ("9", "so did this", None))
    assert render_report(build_evaluation(claim, calls=calls, reply="Good news.\nBooked. See you.")) == [
        "s  clinic",
        "  critical[rule]: wrong",
        "   user | Book it.",
        '      1 | find_slots(day="Tuesday", most=2) -> [10]',
        "      2 | book_slot(?) -> FAILED taken",
        "        | ^^^^^^^^^ rule: it failed",
        "   span | 9",
        "        | ^ rule: so did this",
        "  agent | Good news. Booked. See you.",
        "        |            ^^^^^^^ rule: nothing was booked",
        "",
        "1 session: 1 critical",
    ]


@pytest.mark.parametrize("padding", ["", "word ", "word " * 5000, "予約 " * 300, "\x1b[2J" * 9, "\n" * 3000])
@pytest.mark.parametrize("claim", ["It is booked", "予約しました"])
def test_report_underlines_claim_at_any_offset(render_report, padding, claim):
    lines = render_report(build_evaluation(build_finding(("3", "no", claim)), reply=padding + claim + padding))
    reply, carets = lines[3:5]
    assert carets.index("^") == cell_len(reply[: reply.index(claim)])
    assert carets.count("^") == cell_len(claim)
    assert max(map(cell_len, lines)) <= 120


def test_report_adds_row_for_claim_in_intermediate_reply(render_report):
    lines = render_report(build_evaluation(build_finding(("3", "it says: Sent", "Sent"))))
    assert lines[3:6] == ["  agent | Sent", "        | ^^^^ rule: wrong", "  agent | Done."]


def test_report_distinguishes_calls_that_share_a_span(render_report):
    calls = [build_call("look", "1"), build_call("book", "1"), build_call("book", "1")]
    lines = render_report(build_evaluation(build_finding(("1", "book()", None), ("1", "book()", None)), calls=calls))
    assert [text[10:] for text in lines[3:8]] == [
        "look() -> ok",
        "book() -> ok",
        "^^^^ rule: book()",
        "book() -> ok",
        "^^^^ rule: the same",
    ]


def test_report_abridges_long_session_around_evidence(render_report):
    calls = [build_call("step", str(number), result="x" * 999) for number in range(1, 201)]
    lines = render_report(build_evaluation(build_finding(("100", "here", None)), calls=calls))
    assert [text[:7].strip() for text in lines[2:-2]] == ["user", "...", "99", "100", "", "101", "...", "agent"]
    assert (lines[3][10:], lines[8][10:]) == ("98 steps not shown", "99 steps not shown")
    assert max(map(len, lines)) <= 120

    lines = render_report(
        build_evaluation(build_finding(*[(str(number), "here", None) for number in range(1, 101)]), calls=calls)
    )
    assert lines[1].endswith("(6 of 100 evidence items are marked)")
    assert sum("^" in text for text in lines) == 6


def test_report_lists_unchecked_sessions_without_findings(render_report):
    no_arguments = ("loop", "no arguments"), ("repeat", "no arguments")
    assert render_report(
        build_evaluation(unchecked=no_arguments),
        build_evaluation(unchecked=[*no_arguments, ("schema", "no definitions")]),
        build_evaluation(model_calls=[]),
    ) == [
        "unchecked in 2 sessions: loop, repeat: no arguments",
        "unchecked in 1 session: schema: no definitions",
        "unchecked in 1 session: no model call or tool call was recognised",
        "3 sessions: no findings",
    ]
    assert "  incomplete: 2 spans were cut" in render_report(build_evaluation(incomplete=["2 spans were cut"]))


def test_report_escapes_control_characters(render_report):
    text = "[bold]\x1b]0;title\x07\u202e"
    calls = [build_call(text, "1", arguments={text: text}, result=text)]
    output = "\n".join(
        render_report(build_evaluation(build_finding(("1", text, None)), id=text, agent=text, reply=text, calls=calls))
    )
    assert not set(output) & set("\x1b\x07\u202e")
    assert "  agent | [bold]\\x1b]0;title\\x07\\u202e" in output


def test_turns_that_share_a_trace_keep_their_calls(check):
    trace = Trace("shared")
    for user_message, tool, error in (("First?", "get_one", None), ("Second?", "get_two", "down")):
        trace.add_user_message(user_message)
        trace.add_tool_call(tool, {}, "ok", error=error)
        trace.add_reply("Hm.")
    for span in trace.children:
        span.parent_span_id = b"a remote"
    rows = [
        text[:7].strip()
        for text in check(encode_json_line(build_request(trace.children))).stdout.splitlines()
        if text[7:9] == " |"
    ]
    assert list(filter(None, rows)) == ["user", "1", "agent", "user", "2", "agent"]


@pytest.mark.parametrize(("level", "status"), [("critical", 0), ("warn", 1), ("info", 1), ("never", 0)])
def test_check_exit_status_follows_fail_on(check, requests, level, status):
    assert check(encode_json_line(requests[1]), f"--fail-on={level}").exit_code == status


@pytest.fixture
def trace_file(tmp_path, requests):
    (tmp_path / "traces").write_bytes(encode_json_line(requests[1]))
    return tmp_path / "traces"


def test_check_escapes_non_ascii_in_c_locale(trace_file):
    result = run_sidelong("check", trace_file, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert (result.returncode, result.stderr) == (0, "")
    assert "user | Is Dr Nov\\xe1k free?" in result.stdout


@pytest.mark.parametrize(("flags", "status"), [("--format=text", 0), ("--format=json --strict", 2)])
@pytest.mark.slow
def test_closed_pipe_preserves_exit_status(trace_file, flags, status):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    (trace_file.parent / "to warn of").touch()
    result = subprocess.run([*COMMAND, "check", trace_file.parent, *flags.split()], stdout=write_fd, stderr=write_fd)
    os.close(write_fd)
    assert result.returncode == status


def test_progress_bar_uses_stderr_terminal_only(trace_file):
    master_fd, slave_fd = pty.openpty()
    environment = {"TERM": "xterm", "PATH": os.environ["PATH"]}
    result = subprocess.run([*COMMAND, "check", trace_file], stdout=subprocess.PIPE, stderr=slave_fd, env=environment)
    os.close(slave_fd)
    terminal_output = os.read(master_fd, 2**16)
    os.close(master_fd)
    assert b"Reading" in terminal_output
    assert result.stdout.startswith(b"failed  clinic / scheduler\n")


def test_check_output_matches_documented_example(check):
    trace = Trace("c-17")
    trace.add_user_message("Book me in with Dr Novak at 10:00.")
    trace.add_tool_call("find_slots", {"provider": "Novak"}, {"slots": ["10:00"]})
    trace.add_tool_call("book_slot", {"start": "10:00"}, {"error": "slot taken"})
    trace.add_reply("Sorry, that slot has just gone.")
    manual = (ROOT / "docs/check.md").read_text(encoding="utf-8")
    assert check(encode_json_line(build_request(trace.spans))).stdout.startswith(
        manual.split("```text\n")[1].split("```")[0]
    )
