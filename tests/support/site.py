"""The pages of a rig, over real HTTP on loopback."""

from contextlib import asynccontextmanager
from html.parser import HTMLParser

import aiohttp
from aiohttp.test_utils import TestServer
from yarl import URL

from sidelong.web.app import create_web_app
from storage.backends.factory import open_database
from testkit import databases
from testkit.rig import open_rig
from testkit.spans import Trace
from tests.support.api_schema import validate_response

REPLY = "Booked. Tuesday 20 October at 10:00 with Dr Novak."


def build_booking_trace(session="c-1", result=None, reply=REPLY, tool="book_slot", **options):
    trace = Trace(session, **options)
    trace.add_user_message("I need to see Dr Novak on Tuesday.")
    trace.booked = trace.add_tool_call(tool, {"start": "2026-10-20T10:00"}, result or {"id": "b-1"})
    trace.answered = trace.add_reply(reply)
    return trace


def build_failed_booking_trace(session="c-1", **options):
    return build_booking_trace(session, {"error": "slot taken"}, **options)


class Page(HTMLParser):
    """Its text, its elements with their attributes, and the text of each <mark>."""

    def __init__(self, html):
        super().__init__()
        self.text, self.elements, self.marks, self._in_mark = "", [], [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._in_mark = tag == "mark"

    def handle_endtag(self, tag):
        self._in_mark = False

    def handle_data(self, data):
        self.text += data
        self.marks += [data] * self._in_mark

    @property
    def links(self):
        return [attributes["href"] for tag, attributes in self.elements if tag == "a"]


class Site:
    def __init__(self, rig, client, url):
        self.rig, self.client, self.url = rig, client, url

    async def ingest_traces(self, *traces, wait=61, **options):
        await self.rig.send([span for trace in traces for span in getattr(trace, "spans", trace)], **options)
        await self.rig.advance_clock(wait)

    async def request(self, path, method="GET", **options):
        """The path is sent as it is written."""
        response = await self.client.request(
            method, URL(self.url + path, encoded=True), allow_redirects=False, **options
        )
        await response.read()
        if response.content_type == "application/json":
            validate_response(method, response.url.path, response.status, await response.json())
        return response

    async def get_json(self, path, status=200, /, **params):
        response = await self.request(path, params=params)
        assert response.status == status, await response.text()
        return await response.json()

    async def post_json(self, path, status=200, /, **body):
        response = await self.request(path, "POST", json=body)
        assert response.status == status, await response.text()
        return await response.json()

    async def get_page(self, path, status=200, /, **params):
        response = await self.request(path, params=params)
        assert (response.status, response.content_type) == (status, "text/html"), await response.text()
        return Page(await response.text())

    async def list_session_ids(self, **filters):
        return sorted(session["id"] for session in (await self.get_json("/api/sessions", **filters))["sessions"])


@asynccontextmanager
async def open_site(directory, **config):
    async with (
        open_rig(directory, **config) as rig,
        TestServer(
            create_web_app(
                lambda: rig.pipeline, lambda: open_database(databases.get_database_url(directory), True, rig.clock)
            )
        ) as server,
        aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as client,
    ):
        yield Site(rig, client, f"http://127.0.0.1:{server.port}")
