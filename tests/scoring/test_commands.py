"""`backfill`, `calibrate` and `serve`, as a user runs them."""

import asyncio
import csv
import gzip
import io
import json
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from typer.testing import CliRunner

import benchmarks.judge
import sidelong.cli.app
from scoring.calibration.report import load_agreement
from scoring.registry import JudgeRegistry
from storage import erasure
from storage.backends.factory import open_database
from testkit import databases
from testkit.judges import (
    STALL,
    RawResponse,
    build_booking_trace,
    build_failed_booking_trace,
    build_verdict,
    send_and_evaluate,
)
from testkit.paths import ROOT
from testkit.process import Sidecar, wait_until
from testkit.rig import open_rig
from testkit.spans import serialize_request

BINDING = {"name": "booking", "metric": "tools_error"}
DOCS_DIRECTORY = ROOT / "docs"


def respond_correctly(request):
    return build_verdict(0.1, "Step 2 failed.\x1b[2J", [2]) if "slot taken" in request.user else build_verdict(0.9)


class Project:
    """A directory whose database has 12 good and 12 bad sessions from 15 January 2027, without findings or scores."""

    def __init__(self, directory, judge):
        self.directory, self.judge = directory, judge
        traces = [
            build_trace(f"{name}-{n}")
            for name, build_trace in (("good", build_booking_trace), ("bad", build_failed_booking_trace))
            for n in range(12)
        ]
        self.run_with_rig(lambda rig: send_and_evaluate(rig, *traces), automatic={"detectors": False})
        rows = [f"{name}-{n},{label}" for name, label in (("good", "pass"), ("bad", "fail")) for n in range(12)]
        (directory / "labels.csv").write_text("\n".join(["session_id,label", *rows]))
        self.configure(BINDING)

    def run_with_rig(self, callback, **config):
        async def run_callback():
            async with open_rig(self.directory, **config) as rig:
                return await callback(rig)

        return asyncio.run(run_callback())

    def configure(self, *bindings, **overrides):
        self.config = self.judge.build_config(*bindings, **overrides)
        (self.directory / "sidelong.yaml").write_text(
            json.dumps(self.config | {"db": databases.get_database_url(self.directory)})
        )

    def run_command(self, command, expected_status=0):
        result = CliRunner().invoke(sidelong.cli.app.app, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == expected_status, result.output
        return result.output

    def query_rows(self, sql):
        async def run_query():
            async with (
                open_database(databases.get_database_url(self.directory)) as database,
                database.begin_transaction() as transaction,
            ):
                return await transaction.execute(sql)

        return asyncio.run(run_query())

    def queue_request(self, session_id):
        """Evaluate a bad session as `serve` does, and leave its judge request in the queue."""

        async def evaluate_session(rig):
            await rig.send(build_failed_booking_trace(session_id).spans)
            rig.clock.now += 61
            await rig.pipeline.batch_scheduler.step()

        self.run_with_rig(evaluate_session, **self.config)


@pytest.fixture
def project(tmp_path, judge, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sidelong.cli.app, "configure_logs", lambda: None)  # They would outlive the runner's streams.
    judge.default_response = respond_correctly
    return Project(tmp_path, judge)


def test_backfill_estimates_and_sends_no_request_without_confirmation(project, judge):
    assert re.search(
        r"booking: 24 calls, about [\d,]+ input tokens, about \$\d", project.run_command("backfill --dry-run")
    )
    assert "--yes" in project.run_command("backfill", expected_status=2)
    assert (
        judge.requests,
        project.query_rows("SELECT * FROM scores"),
        project.query_rows("SELECT * FROM findings"),
    ) == ([], [], [])


def test_backfill_stores_scores_and_findings_without_webhooks(each_database, project, judge, endpoint):
    project.configure(BINDING | {"severity": "critical"}, webhooks=[{"url": endpoint.url, "min_severity": "info"}])
    assert "Scores: 12 failed, 12 passed, for $4.8000." in project.run_command("backfill --yes")
    counts = dict(project.query_rows("SELECT detector, count(*) FROM findings GROUP BY 1"))
    assert (counts["error"], counts["failed_score"]) == (12, 12)
    second_output = project.run_command("backfill")
    assert "24 already answered" in second_output and "0 new findings" in second_output
    project.run_with_rig(lambda rig: rig.advance_clock(3600), **project.config)
    assert (len(judge.requests), endpoint.received) == (24, [])


def test_backfill_runs_only_the_selected_checks(project, judge):
    project.run_command("backfill --binding booking --yes")
    assert project.query_rows("SELECT * FROM findings WHERE is_listed = 1") == []
    project.configure(BINDING, judge={"model": "judge-b"})
    project.run_command("backfill --detectors")
    assert (len(project.query_rows("SELECT * FROM findings WHERE detector = 'error'")), len(judge.requests)) == (12, 24)


def test_backfill_filters_by_period(each_database, project):
    periods = {
        "--since 2027-01-15 --until 2027-01-16": 24,
        "--until 2027-01-15T08:30+01:00": 0,
        "--since 2027-01-16": 0,
    }
    for period, session_count in (periods | {"--since 99999d": 24}).items():
        assert project.run_command(f"backfill --detectors --dry-run {period}").startswith(f"{session_count} sessions")


def test_backfill_enforces_budget_unless_ignored(each_database, project, judge):
    project.configure(BINDING | {"daily_budget": {"calls": 10}})
    output = project.run_command("backfill --yes", expected_status=1)
    assert "more than is left" in output and "14 not scored by booking: the daily budget is spent" in output
    project.run_command("backfill --yes --ignore-budget")
    assert (len(judge.requests), project.query_rows("SELECT DISTINCT state FROM scores")) == (24, [("scored",)])


def test_failed_backfill_preserves_existing_scores(project, judge):
    project.run_command("backfill --yes")
    project.configure(BINDING, judge={"model": "judge-b"})
    judge.default_response = RawResponse(404, "no such model")
    assert "no such model" in project.run_command("backfill --yes", expected_status=2)
    assert project.query_rows("SELECT state, count(*) FROM scores GROUP BY 1") == [("scored", 24)]


def test_slow_response_delays_no_other_session(project, judge, monkeypatch):
    monkeypatch.setattr("scoring.history._SESSIONS_PER_PAGE", 4)

    def respond_last(request):
        wait_until(lambda: len(judge.requests) == 24)
        return build_verdict(0.5, "The slow one.")

    judge.script.append(respond_last)
    project.run_command("backfill --yes")
    assert sum("The slow one." in str(row) for row in project.query_rows("SELECT body FROM scores")) == 1


def test_backfill_aborts_after_consecutive_errors(project, judge, monkeypatch):
    monkeypatch.setattr("scoring.history._SESSIONS_PER_PAGE", 2)
    project.configure(BINDING, judge={"concurrency": 1})
    judge.default_response = RawResponse(401)
    assert "consecutive errors" in project.run_command("backfill --yes", expected_status=2)
    assert 16 <= len(judge.requests) < 24


def test_backfill_skips_concurrently_reopened_session(each_database, project, judge):
    def reopen_and_respond(request):
        project.query_rows(
            "INSERT INTO open_sessions (session_id, quiet_at, wait_until, due_at) VALUES ('bad-0', 9e9, 9e9, 9e9)"
        )
        return respond_correctly(request)

    judge.script.append(reopen_and_respond)
    assert "Backfilled 23 sessions" in project.run_command("backfill --yes")
    assert project.query_rows("SELECT * FROM findings WHERE session_id = 'bad-0'") == []


@pytest.mark.parametrize("delete", [erasure.delete_content, erasure.erase_sessions])
def test_backfill_stores_nothing_of_a_concurrently_deleted_session(project, judge, delete):
    def delete_and_respond(request):
        project.run_with_rig(lambda rig: rig.database.run_transaction(lambda writer: delete(writer, ["bad-0"])))
        return respond_correctly(request)

    project.query_rows("DELETE FROM sessions WHERE id <> 'bad-0'")
    judge.script.append(delete_and_respond)
    assert "Backfilled 0 sessions" in project.run_command("backfill --yes")
    assert project.query_rows("SELECT session_id FROM findings UNION SELECT session_id FROM verdicts") == []


def test_backfill_skips_requests_queued_for_serve(each_database, project, judge, endpoint):
    webhooks = [{"url": endpoint.url, "where": {"finding": "failed_score"}}]
    project.configure(BINDING | {"severity": "critical"}, webhooks=webhooks)
    project.queue_request("live")
    assert "1 queued, and left to serve" in project.run_command("backfill --yes")
    project.run_with_rig(lambda rig: rig.advance_clock(120), **project.config)
    assert (len(judge.requests), [event["data"]["session_id"] for event in endpoint.events]) == (25, ["live"])


def test_backfill_scores_queued_requests_if_automatic_bindings_are_off(project):
    project.queue_request("live")
    project.configure(BINDING, automatic={"bindings": False})
    project.run_command("backfill --yes")
    assert project.query_rows("SELECT state, count(*) FROM scores GROUP BY 1") == [("scored", 25)]


def test_backfill_preserves_concurrent_result_of_serve(project, judge):
    project.queue_request("live")
    exhausted_config = project.config | {"bindings": [BINDING | {"daily_budget": {"calls": 0}}]}
    judge.script.append(
        lambda request: (
            project.run_with_rig(lambda rig: rig.advance_clock(120), **exhausted_config) or respond_correctly(request)
        )
    )
    project.run_command("backfill --yes")
    assert project.query_rows("SELECT state, question FROM scores WHERE session_id = 'live'") == [("skipped", None)]


def test_serve_reuses_verdict_cached_by_calibrate(project, judge):
    project.queue_request("live")
    (project.directory / "one.csv").write_text("session_id,label\nlive,fail")
    project.run_command("calibrate booking --labels one.csv")
    project.run_with_rig(lambda rig: rig.advance_clock(120), **project.config)
    assert (project.query_rows("SELECT score FROM scores"), len(judge.requests)) == ([(0.1,)], 1)


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("backfill --since 7", "--since: expected a time ago"),
        ("backfill --since 1d --until 2d", "earlier than"),
        ("backfill --db other.db", "other.db: there is no such file"),
        ("backfill --binding bookin", "the configuration has booking"),
        ("calibrate booking --labels none.csv", "none.csv: No such file"),
        ("calibrate booking --draw 5", "no score without a label"),
    ],
)
def test_invalid_usage_reports_the_cause(project, command, expected_message):
    assert expected_message in project.run_command(command, expected_status=2)


def test_calibrate_scores_labelled_targets_and_reports_drift(each_database, project, judge):
    project.configure(BINDING | {"sample": 0})
    report = json.loads(project.run_command("calibrate booking --labels labels.csv --reruns 1 --format json"))
    assert (report["calibrated"], report["current"]["kappa"], report["disagreements"]) == (True, 1, [])
    assert (report["variance"], len(judge.requests)) == ({"targets": 24, "deviation": 0, "flipped": 0}, 48)

    project.configure(BINDING, judge={"model": "judge-b"})
    judge.default_response = build_verdict(0.9, "Fine.\x1b[2J")
    text = project.run_command("calibrate booking")
    assert "is not calibrated: kappa is under 0.6" in text
    assert "then agreement 1.00 and kappa 1.00; now agreement 0.50 and kappa 0.00" in text
    assert "12 verdicts changed, and the mean score by +0.40" in text
    assert "labelled fail, scored 0.9: Fine." in text and "\x1b" not in text

    async def load_kappas(rig):
        config = rig.pipeline.config
        versions = report["version"], JudgeRegistry(config).get_version(config.bindings[0])
        async with rig.database.begin_read() as connection:
            return [(await load_agreement(connection, config.bindings[0], version)).kappa for version in versions]

    assert project.run_with_rig(load_kappas, **project.config) == [1, 0]


def test_calibrate_reports_unscored_labels(project, judge):
    judge.script += [RawResponse(400)]
    (project.directory / "few.csv").write_text("session_id,label\ngood-1,pass\nbad-1,fail\ntypo,fail")
    text = project.run_command("calibrate booking --labels few.csv")
    assert "not calibrated: it takes 20 labels with a score, and there are 1." in text
    assert "Left out: 2" in text and "typo: labelled fail: there is no such session" in text and "HTTP 400" in text


def test_calibrate_reports_reason_for_missing_reruns(project):
    project.run_command("backfill --yes --ignore-budget")
    project.configure(BINDING | {"daily_budget": {"calls": 0}})
    text = project.run_command("calibrate booking --labels labels.csv --reruns 2")
    assert "48 got no score: the daily budget is spent" in text and "--reruns" not in text


def test_unknown_labels_are_rejected_without_leaking_database_password(each_database, project):
    (project.directory / "other.csv").write_text("session_id,label\nelse\0where,pass")
    output = project.run_command("calibrate booking --labels other.csv", expected_status=2)
    assert "none of its sessions" in output and "hunter2" not in output


def test_sampled_targets_round_trip_and_are_not_sampled_again(each_database, project, judge):
    project.run_command("backfill --yes")
    sampled_rows = list(csv.DictReader(io.StringIO(project.run_command("calibrate booking --draw 20"))))
    assert sum(row["session_id"].startswith("bad") for row in sampled_rows) == 10
    with (project.directory / "drawn.csv").open("w") as file:
        (writer := csv.DictWriter(file, sampled_rows[0])).writeheader()
        writer.writerows(row | {"label": "fail" if "bad" in row["session_id"] else "pass"} for row in sampled_rows)
    assert "is calibrated." in project.run_command("calibrate booking --labels drawn.csv")
    assert (len(project.run_command("calibrate booking --draw 20").splitlines()), len(judge.requests)) == (1 + 4, 24)


def test_documented_commands_succeed(project):
    text = (DOCS_DIRECTORY / "judges.md").read_text() + (DOCS_DIRECTORY / "calibration.md").read_text()
    commands = re.findall(r"^sidelong ((?:backfill|calibrate) [^>#\n]*)", text, re.MULTILINE)
    assert len(commands) > 3
    project.run_command("backfill --yes")
    for command in commands:
        project.run_command(command)


def test_judge_metrics_are_documented(project):
    async def list_metric_names(rig):
        return set(re.findall(r"# TYPE (sidelong_\w+)", rig.render_metrics()))

    judge_metric_names = project.run_with_rig(list_metric_names, **project.config) - project.run_with_rig(
        list_metric_names
    )
    assert judge_metric_names
    assert [name for name in judge_metric_names if f"`{name}`" not in (DOCS_DIRECTORY / "judges.md").read_text()] == []


def test_benchmark_scores_labelled_runs(project, judge, monkeypatch, capsys):
    def build_run(result):
        call = {"id": "1", "function": {"name": "book_slot", "arguments": "{}"}}
        contents = [
            ("user", "Book."),
            ("assistant", None),
            ("tool", result),
            ("assistant", "Booked."),
            ("user", "Bye."),
        ]
        messages = [{"role": role, "content": text} for role, text in contents]
        messages[1]["tool_calls"], messages[2]["tool_call_id"] = [call], "1"
        return json.dumps({"id": result, "label": {"success": result == "ok"}, "tools": [], "messages": messages})

    (project.directory / "clinic").mkdir()
    (project.directory / "clinic/runs.jsonl.gz").write_bytes(
        gzip.compress(f"{build_run('ok')}\n{build_run('slot taken')}".encode())
    )
    monkeypatch.setattr(sys, "argv", ["judge", ".", "--binding", "booking"])
    benchmarks.judge.main()
    assert "clinic: 2 of 2 scored, 1 of them failed runs\n  agreement 1.00" in capsys.readouterr().out
    assert [step["type"] for step in judge.requests[0].steps] == ["user", "tool_call", "agent"]


@pytest.mark.slow
def test_sigkill_during_queue_processing_loses_no_score(tmp_path, any_judge):
    any_judge.script += [build_verdict(0.2, steps=[2]), STALL]
    any_judge.default_response = build_verdict(0.2, steps=[2])
    traces = [build_failed_booking_trace(f"c-{index}") for index in range(4)]
    sidecar = Sidecar(tmp_path, **any_judge.build_config(BINDING, judge={"concurrency": 1}, quiet_window="100ms"))
    with sidecar:
        sidecar.send(serialize_request([span for trace in traces for span in trace.spans]))
        wait_until(lambda: len(any_judge.requests) == 2)
        assert sidecar.get_metric("judge_queue_depth") == 3
    with closing(sqlite3.connect(sidecar.db)) as connection, connection:
        connection.execute("UPDATE scores SET leased_until = leased_until - 10")  # As if ten seconds had passed.
    with sidecar:
        wait_until(lambda: sidecar.get_metric("judge_queue_depth") == 0)
        for trace in traces:
            [score] = sidecar.get_session(trace.session)["scores"]
            expected = {"binding": "booking", "metric": "tools_error", "state": "scored", "score": 0.2, "passed": False}
            assert score == score | expected | {"reason": "Because.", "span_ids": [trace.booked.span_id.hex()]}
    assert len(any_judge.requests) == 5


def test_judging_modules_are_not_imported_without_a_binding(tmp_path, judge):
    program = f"""
import asyncio, pathlib, sys, sidelong.cli.app, sidelong.sidecar
from testkit.rig import open_rig
async def main():
    async with open_rig(pathlib.Path({str(tmp_path)!r}), **{judge.build_config()!r}):
        print(sorted({{"scoring.registry", "scoring.providers"}} & sys.modules.keys()))
asyncio.run(main())"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=DOCS_DIRECTORY.parent, text=True) == "[]\n"
