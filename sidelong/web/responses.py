"""Runs views and builds responses. Work that grows with the data runs in a thread, so that it does not block the
receivers.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from typing import TypeVar

import anyio
import msgspec
from aiohttp import web
from yarl import URL

from sidelong.pipeline import Pipeline
from sidelong.web.links import get_relative_root
from sidelong.web.parameters import Json, Parameters
from storage.database import Database

Result = TypeVar("Result")
DatabaseOpener = Callable[[], AbstractAsyncContextManager[Database]]

_MAX_CONCURRENT_READS = 2  # More would only take the GIL from the receivers.


class ReadPool:
    """Runs read-only views on their own connections, so that the evaluator never waits for a slow page query."""

    def __init__(self, connect: DatabaseOpener) -> None:
        self._connect, self._exit_stack = connect, AsyncExitStack()
        self._database: Database | None = None
        self._semaphore, self._connect_lock = anyio.Semaphore(_MAX_CONCURRENT_READS), anyio.Lock()

    async def run_view(
        self, view: Callable[[Pipeline, Parameters], Awaitable[Result]], pipeline: Pipeline, parameters: Parameters
    ) -> Result:
        async with self._semaphore:
            async with self._connect_lock:  # Connects lazily, so that unused pages cost nothing.
                self._database = self._database or await self._exit_stack.enter_async_context(self._connect())
            return await view(replace(pipeline, database=self._database), parameters)

    async def close(self) -> None:
        await self._exit_stack.aclose()


PIPELINE = web.RequestKey("pipeline", Pipeline)
"""The pipeline that was active when the request arrived. A reload replaces it."""
READ_POOL = web.AppKey("read_pool", ReadPool)


async def run_read_view(
    request: web.Request, view: Callable[[Pipeline, Parameters], Awaitable[Result]], parameters: Parameters
) -> Result:
    """Run a view that does not write to the database."""
    return await request.app[READ_POOL].run_view(view, request[PIPELINE], parameters)


def is_api_request(request: web.Request) -> bool:
    return request.path.startswith("/api/")


async def build_json_response(content: object, status: int = 200) -> web.Response:
    body = await anyio.to_thread.run_sync(msgspec.json.encode, content)
    return web.Response(body=body, status=status, content_type="application/json")


async def build_page_response(
    request: web.Request, template: str, data: Json, status: int = 200, url: URL | None = None
) -> web.Response:
    """The page's links inherit the query of `url`, which defaults to the request's."""

    def render_body() -> bytes:
        from sidelong.web.render import render_template  # Jinja2 is imported at the first page request.

        has_token = request[PIPELINE].config.ui_token is not None
        return render_template(template, data, url or request.rel_url, has_token).encode(errors="replace")

    body = await anyio.to_thread.run_sync(render_body)
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


def build_download_response(body: bytes | AsyncIterator[bytes], filename: str, content_type: str) -> web.Response:
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=headers)


def build_redirect(request: web.Request, return_path: object) -> web.Response:
    """Redirect to the page that a form names. Any `return_path` is treated as a path on this listener."""
    try:
        url = URL(f"http://any/{str(return_path or '').lstrip('/')}")
    except ValueError:
        url = URL()
    path = str(url.relative() if url.absolute else "").lstrip("/")
    return web.Response(status=303, headers={"Location": get_relative_root(request.rel_url.raw_path) + path})
