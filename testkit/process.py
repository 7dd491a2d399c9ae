"""The real `sidelong serve` process, on free loopback ports."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from testkit import databases
from testkit.paths import ROOT

COMMAND = [sys.executable, "-m", "sidelong"]
STUB_AGENT = shlex.join([sys.executable, "-S", str(ROOT / "tests/support/stub_agent.py")])
TIMEOUT_SECONDS = 120
"""Of each wait for a real process. Only a failing test waits this long, so it allows for an overloaded host."""
FREE_PORTS = [part for name in ("grpc", "http", "metrics", "ui") for part in (f"--{name}", "127.0.0.1:0")]


def run_sidelong(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, **options)


def wait_until(condition, timeout=TIMEOUT_SECONDS):
    """Returns the first true value of `condition`. For real processes; in-process tests advance a fake clock."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.05)
    return value


def fetch_url(url, data=None, headers=None, **options):
    """The status, the headers and the body, whatever the status."""
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, data, headers or {}), timeout=60, **options)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read()


def sum_samples(exposition, name, **labels):
    """The sum of the series of that name that have those labels, or None if there is none."""
    values = [
        sample.value
        for family in text_string_to_metric_families(exposition)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


class Sidecar:
    def __init__(self, directory, *flags, env=None, **config):
        self.directory = directory
        self.db = directory / "sidelong.db"
        self.log = directory / "log"
        self.configure(**config)
        self._flags, self._env = (
            [*FREE_PORTS, "--db", databases.get_database_url(directory), *flags],
            os.environ | (env or {}),
        )

    def configure(self, **config):
        (self.directory / "sidelong.yaml").write_text(json.dumps(config))

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", *self._flags], cwd=self.directory, env=self._env, stdout=subprocess.PIPE, stderr=log
            )
        self.banner = ""
        while "# gRPC" not in self.banner:
            line = self.process.stdout.readline().decode()
            assert line, self.log.read_text()
            self.banner += line
        self.grpc, self.http, self.metrics, self.ui = re.findall(r"https?://[^/\s]+", self.banner)[:4]
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    __enter__ = start

    def __exit__(self, *exception):
        self.kill()

    def send(self, body, signal="traces"):
        status, _, response_body = fetch_url(
            f"{self.http}/v1/{signal}", body, {"Content-Type": "application/x-protobuf"}
        )
        assert status == 200, response_body

    def get_metric(self, name, **labels):
        return sum_samples(fetch_url(f"{self.metrics}/metrics")[2].decode(), f"sidelong_{name}", **labels)

    def get_session(self, session_id):
        status, _, body = fetch_url(f"{self.ui}/api/sessions/{urllib.parse.quote(session_id, safe='')}")
        return json.loads(body) if status == 200 else None

    def wait_for_evaluation(self, session_id):
        return wait_until(lambda: (found := self.get_session(session_id)) and found["state"] == "evaluated" and found)
