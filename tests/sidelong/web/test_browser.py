"""The real process, in headless Chromium."""

import json
import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from testkit.endpoint import Endpoint
from testkit.process import TIMEOUT_SECONDS, Sidecar, fetch_url, wait_until
from testkit.spans import Trace, serialize_request
from tests.support.site import build_booking_trace, build_failed_booking_trace

TOKEN = "open-sesame"
SESSION_ID = "../ward 3/50%?#\n<b>" + "long" * 30
CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*CHROMIUM_FLAGS.split(), "--disable-sync"])


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """A sidecar, the endpoint that it has alerted, and the alert's link."""
    with Endpoint() as endpoint:
        config = {"quiet_window": "200ms", "ui_token": TOKEN, "webhooks": [{"url": endpoint.url}]}
        with Sidecar(tmp_path_factory.mktemp("deployment"), **config) as sidecar:
            sidecar.send(
                serialize_request([*build_booking_trace("clean").spans, *build_failed_booking_trace(SESSION_ID).spans])
            )
            yield sidecar, endpoint, wait_until(lambda: endpoint.events)[0]["data"]["url"]


@pytest.fixture
def page(browser, deployment):
    """Signed in from the alert's link. Fails on any console message or any request to another host."""
    sidecar, _, link = deployment
    page, violations = browser.new_page(), []
    page.set_default_timeout(TIMEOUT_SECONDS * 1000)
    page.on("request", lambda request: request.url.startswith(sidecar.ui) or violations.append(request.url))
    page.goto(link)
    page.get_by_label("ui_token").fill(TOKEN)
    page.on("console", lambda message: "status of 401" in message.text or violations.append(message.text))
    page.get_by_role("button", name="Sign in").click()
    yield page
    page.close()
    assert violations == []


def test_alert_link_opens_finding_failing_span_and_label_form(page, deployment):
    finding = page.locator(".finding").first
    expect(finding.locator("mark")).to_have_text("Booked.")
    expect(finding.locator("mark")).to_be_in_viewport()
    expect(finding.get_by_text('"error": "slot taken"')).to_be_in_viewport()

    finding.get_by_role("link", name="Open the span").click()
    expect(page.locator(".waterfall [aria-current]")).to_contain_text("book_slot")
    expect(page.locator(".waterfall [aria-current] .badge")).to_have_text("failed")
    expect(page.locator("#span .notice")).to_contain_text("slot taken")

    finding.get_by_role("button", name="Right").click()
    expect(finding).to_contain_text("Marked right")
    page.goto(deployment[2])
    finding.get_by_role("button", name="Wrong").click()
    expect(finding).to_contain_text("Marked wrong")
    status = json.loads(fetch_url(f"{deployment[0].ui}/api/status", headers={"Authorization": f"Bearer {TOKEN}"})[2])
    assert {"name": "ignored_error", "right": 0, "labelled": 1} in status["detectors"]
    finding.get_by_role("button", name="Wrong").click()  # The other tests need the finding listed.
    expect(finding).to_contain_text("Is this right?")


def test_finding_leads_to_its_issue_which_is_muted_resolved_and_reopened(page):
    page.locator(".finding").first.get_by_role("link", name="Open its issue").click()
    expect(page.locator("#examples mark")).to_have_text("Booked.")
    page.get_by_label("How long to mute").select_option(label="for a day")
    page.get_by_role("button", name="Mute").click()
    expect(page.locator("main > .notice")).to_contain_text(re.compile(r"Muted until \d"))
    page.get_by_label("The version with the fix").fill("1.6.0")
    page.get_by_role("button", name="Resolve").click()
    expect(page.locator("main > .notice")).to_contain_text("It reopens if it recurs in 1.6.0 or later")
    page.get_by_role("button", name="Reopen").click()
    page.get_by_role("button", name="Mute").click()
    expect(page.locator("main > .notice")).to_contain_text("Muted until it escalates")
    page.get_by_role("button", name="Unmute").click()
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#issues tbody tr").first).to_contain_text("book_slot fails, and the reply claims success")


def test_filters_stay_in_the_url(page):
    page.get_by_label("Pages").get_by_role("link", name="Sessions").click()
    page.get_by_label("Severity").select_option("critical")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url("**severity=critical**")
    page.goto(page.url)
    expect(page.get_by_label("Severity")).to_have_value("critical")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator("tbody a").click()
    expect(page.locator("mark").first).to_have_text("Booked.")


def test_a_session_is_added_to_the_dataset(page, deployment):
    page.get_by_role("button", name="Add to dataset").click()
    expect(page.locator("main")).to_contain_text("It forbids ignored_error.")
    assert "slot taken" in (deployment[0].directory / "cases.yaml").read_text()
    page.get_by_role("link", name="Back to the session").click()
    assert page.url == deployment[2]

    page.get_by_role("button", name="Add to dataset").click()
    expect(page.get_by_role("heading")).to_have_text("Already in the dataset")
    page.get_by_label("another id").fill("second")
    page.get_by_role("button", name="Add as another case").click()
    expect(page.locator("main")).to_contain_text("The case second is now the last")


def test_long_text_expands_and_finding_shows_the_failed_part(page, deployment):
    result = {"slots": [{"hour": hour} for hour in range(400)], "success": False, "reason": "slot taken"}
    trace = build_booking_trace("verbose", result, "Booked. " + "More words. " * 500 + "The last sentence.")
    deployment[0].send(serialize_request(trace.spans))
    wait_until(lambda: page.goto(f"{deployment[0].ui}/sessions/verbose") and page.locator(".finding").count())
    assert '"reason": "slot taken"' in page.locator(".finding").first.inner_text()
    expect(page.locator(".finding pre.bad").first).to_be_in_viewport(ratio=0.5)
    reply = page.locator(".by-agent")
    assert "The last sentence." not in reply.inner_text()
    reply.get_by_text("more characters").click()
    assert "The last sentence." in reply.inner_text()


def test_webhook_test_button_sends_event(page, deployment):
    page.get_by_role("link", name="Status").click()
    page.get_by_role("button", name="Send a test").click()
    expect(page.locator("#deliveries tbody tr").first).to_contain_text("a test")
    assert deployment[1].events[-1]["type"] == "test"


@pytest.mark.parametrize("width", [1280, 360])
def test_long_trace_opens_with_failed_span_in_viewport(page, deployment, width):
    trace = Trace(f"long-{width}")
    for number in range(90):
        trace.add_span(f"step {number}")
    trace.add_span("last", {f"key.{number}": number for number in range(99)}, error="no room")
    deployment[0].send(serialize_request(trace.spans))
    page.set_viewport_size({"width": width, "height": 740})
    page.goto(f"{deployment[0].ui}/sessions/long-{width}")
    page.locator("#traces a").click()
    expect(page.locator("#span .notice")).to_be_in_viewport()
    if width > 1000:
        expect(page.locator(".waterfall [aria-current]")).to_be_in_viewport()


def test_long_names_do_not_overflow_tables(page, deployment):
    trace = build_booking_trace("0" * 36, {"error": "no"}, "Sorry, I could not book it.", agent="agent-" * 40)
    deployment[0].send(serialize_request(trace.spans, service="service-" * 30))
    page.set_viewport_size({"width": 1280, "height": 740})
    wait_until(
        lambda: page.goto(f"{deployment[0].ui}/sessions") and page.locator("tbody").get_by_text("0" * 36).count()
    )
    assert page.locator("td.wide").first.bounding_box()["width"] > 200
    page.goto(deployment[0].ui)
    overflows = page.locator(".scroll").evaluate_all("nodes => nodes.map(node => node.scrollWidth - node.clientWidth)")
    assert overflows == [0, 0, 0]


def test_pages_fit_mobile_viewport_in_dark_mode(page, deployment):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    trace = page.locator("#traces a").evaluate("link => link.href")
    for url in (
        deployment[2],
        trace,
        page.get_by_role("link", name="Open its issue").first.evaluate("link => link.href"),
        *(f"{deployment[0].ui}/{path}" for path in ("", "issues", "sessions", "runs", "setup", "status")),
    ):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, url
        assert page.locator(".side").evaluate("node => node.scrollWidth") == 360, url
        expect(page.locator("body")).to_have_css("background-color", "rgb(13, 14, 18)")
    expect(page.get_by_role("button", name="Sign out")).to_be_in_viewport(ratio=1)
