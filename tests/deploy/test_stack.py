"""Compose's configuration on real processes: Sidelong, then Prometheus, then Alertmanager, then a receiver."""

import json
import math
import re
import shutil
from contextlib import ExitStack
from string import Template
from typing import NamedTuple
from urllib.parse import urlencode

import pytest

from testkit.endpoint import Endpoint
from testkit.judges import ScriptedJudge
from testkit.process import Sidecar, fetch_url, run_sidelong, wait_until
from tests.support.deploy import DEPLOY, find_program, read_yaml, run_server

DASHBOARDS = {file.stem: json.loads(file.read_text()) for file in sorted(DEPLOY.glob("grafana/*.json"))}
QUERIES = {
    f"{name}: {panel['title']} ({target['refId']})": target["expr"]
    for name, dashboard in DASHBOARDS.items()
    for panel in dashboard["panels"]
    for target in panel["targets"]
}
VARIABLES = [variable for dashboard in DASHBOARDS.values() for variable in dashboard["templating"]["list"]]
AS_OPENED = {"__range": "6h", "__rate_interval": "1h", "by": "agent"} | {
    variable["name"]: variable["allValue"] for variable in VARIABLES if "allValue" in variable
}


class Prometheus(NamedTuple):
    address: str

    def query(self, expression, **variables):
        """Each series of the answer as (labels, value), with variables filled in as Grafana does it."""
        query = urlencode({"query": Template(expression).substitute(AS_OPENED | variables)})
        status, _, body = fetch_url(f"http://{self.address}/api/v1/query", query.encode())
        assert status == 200, body
        return [(series["metric"], float(series["value"][1])) for series in json.loads(body)["data"]["result"]]

    def query_values(self, expression, **variables):
        return [value for _, value in self.query(expression, **variables)]


class Stack(NamedTuple):
    sidecar: Sidecar
    prometheus: Prometheus
    pager: Endpoint


def _run_alertmanager(directory, pager):
    config = read_yaml("compose/alertmanager.yaml")
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    config["receivers"][0]["webhook_configs"] = [{"url": pager.url}]
    (directory / "alertmanager.yml").write_text(json.dumps(config))
    flags = "--config.file=alertmanager.yml", "--storage.path=silences", "--cluster.listen-address="
    return run_server(find_program("prometheus-alertmanager", "alertmanager"), directory, *flags)


def _run_prometheus(directory, sidecar, alertmanager):
    config = read_yaml("compose/prometheus.yaml")
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [sidecar.metrics.removeprefix("http://")]
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [alertmanager]
    (directory / "prometheus.yml").write_text(json.dumps(config))
    shutil.copy(DEPLOY / "prometheus/rules.yaml", directory)
    return run_server(
        find_program("prometheus"), directory, "--config.file=prometheus.yml", "--storage.tsdb.path=samples"
    )


def _has_caught_up(prometheus, sidecar):
    return all(
        prometheus.query_values(f'sum(sidelong:counter{{series="sidelong_{name}"}})') == [sidecar.get_metric(name)]
        for name in ("findings_total", "score_count", "tool_calls_total")
    )


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """After one play of the demo."""
    directory = tmp_path_factory.mktemp("stack")
    with ExitStack() as running:
        pager, sink, judge = map(running.enter_context, (Endpoint(), Endpoint(), ScriptedJudge()))
        alertmanager = running.enter_context(_run_alertmanager(directory, pager))
        config = read_yaml("compose/config/sidelong.yaml") | judge.build_config({"metric": "tools_error"})
        config |= {"quiet_window": "500ms", "webhooks": [{"url": sink.url}], "forward": [{"url": sink.url}]}
        sidecar = running.enter_context(Sidecar(directory, **config))
        prometheus = Prometheus(running.enter_context(_run_prometheus(directory, sidecar, alertmanager)))
        wait_until(lambda: prometheus.query_values("sidelong:counter"))
        assert prometheus.query_values('ALERTS{alertname="SidelongCriticalFinding"}') == []

        played = run_sidelong("demo", "--to", sidecar.http)
        assert played.returncode == 0, played.stderr
        wait_until(lambda: sidecar.get_metric("sessions_open") == sidecar.get_metric("judge_queue_depth") == 0)
        wait_until(lambda: _has_caught_up(prometheus, sidecar))
        yield Stack(sidecar, prometheus, pager)


@pytest.mark.slow
def test_each_first_critical_finding_arrives_through_alertmanager(stack):
    def get_key(labels):
        return labels["service"], labels["agent"], labels["detector"]

    def get_received_keys():
        alerts = [alert for event in stack.pager.events for alert in event["alerts"]]
        return {
            get_key(each["labels"]): each for each in alerts if each["labels"]["alertname"] == "SidelongCriticalFinding"
        }

    found = {
        get_key(labels) for labels, _ in stack.prometheus.query('sidelong_findings_total{severity="critical"} > 0')
    }
    wait_until(lambda: get_received_keys().keys() == found)
    alert = get_received_keys()["delivery", "dispatcher", "retry_loop"]
    assert alert["status"] == "firing"
    assert alert["annotations"]["summary"] == "delivery/dispatcher has a critical retry_loop finding"


@pytest.mark.parametrize("name", QUERIES)
def test_each_dashboard_query_returns_data(stack, name):
    values = stack.prometheus.query_values(QUERIES[name])
    assert values
    assert all(map(math.isfinite, values))
    assert max(values) > 0 or name.startswith("operations")  # Which counts refusals and backlogs too.


def test_the_first_sessions_of_new_series_are_all_counted(stack):
    [shown] = stack.prometheus.query_values(QUERIES["agents: Sessions (A)"])
    assert shown >= stack.sidecar.get_metric("sessions_evaluated_total") > 0  # `increase` extrapolates a little.


def test_each_variable_has_values(stack):
    asked = [re.fullmatch(r"label_values\((\w+), (\w+)\)", each["query"]) for each in VARIABLES if "allValue" in each]
    assert [match[0] for match in asked if not stack.prometheus.query(f'{match[1]}{{{match[2]}!=""}}')] == []


@pytest.mark.parametrize("label", next(each["query"] for each in VARIABLES if each["name"] == "by").split(","))
def test_agents_can_be_compared_and_filtered_by(stack, label):
    for expression in (expression for expression in QUERIES.values() if "$by" in expression):
        value = min(labels[label] for labels, _ in stack.prometheus.query(expression, by=label))
        filtered = stack.prometheus.query(expression, by=label, **{label: value})
        assert {labels[label] for labels, _ in filtered} == {value}
        assert stack.prometheus.query(expression, **{label: "nobody-has-this"}) == []


def test_each_series_that_the_rules_read_exists(stack):
    text = (DEPLOY / "prometheus/rules.yaml").read_text()
    names = set(re.findall(r"\b(?:sidelong|process)_\w+", text))
    assert names
    assert [name for name in names if not stack.prometheus.query(name)] == []
    copied = set(re.findall(r'series="(\w+)"', text))
    assert copied <= {labels["series"] for labels, _ in stack.prometheus.query("sidelong:counter")}
