"""The `--ui` application: the access checks on every request, and the conversion of errors to responses."""

from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from sidelong.pipeline import Pipeline
from sidelong.web import guard
from sidelong.web.parameters import RequestError
from sidelong.web.responses import (
    PIPELINE,
    READ_POOL,
    DatabaseOpener,
    ReadPool,
    build_json_response,
    build_page_response,
    build_redirect,
    is_api_request,
)
from sidelong.web.routes import API_ROUTES, PAGE_ROUTES
from sidelong.web.sign_in import is_signed_in
from storage.database import StorageError

_PUBLIC_ROUTE_NAMES = ("static", "sign_in")


def create_web_app(get_pipeline: Callable[[], Pipeline], connect: DatabaseOpener) -> web.Application:
    """`connect` opens the pipeline's database a second time, for the pages alone."""

    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        request[PIPELINE] = get_pipeline()
        config = request[PIPELINE].config
        guard.check_host(request, config)
        if request.method not in ("GET", "HEAD"):
            guard.check_origin(request, config)
        is_public = request.match_info.route.name in _PUBLIC_ROUTE_NAMES
        if not is_public and not await is_signed_in(request):
            raise RequestError(401, "send the header `Authorization: Bearer <ui_token>`")
        return await handler(request)

    app = web.Application(middlewares=[_handle_errors, check_access])
    app[READ_POOL] = read_pool = ReadPool(connect)
    app.on_cleanup.append(lambda _: read_pool.close())
    app.add_routes(web.route(route.method, route.path, route.handler) for route in API_ROUTES)
    app.add_routes([*PAGE_ROUTES, web.static("/static", Path(__file__).with_name("static"), name="static")])
    app.on_response_prepare.append(_add_headers)
    return app


@web.middleware
async def _handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    headers = {}
    try:
        return await handler(request)
    except RequestError as request_error:
        status, message = request_error.status, str(request_error)
    except StorageError as error:
        status, message = 503, f"the database failed: {error}"
    except web.HTTPClientError as error:
        if error.status == 405 and request.method == "GET" and not is_api_request(request):
            return build_redirect(request, "")  # A form's URL, such as /sign-in, from a bookmark or the history.
        status, message = error.status, error.reason.lower()
        headers = {key: error.headers[key] for key in ("Allow",) if key in error.headers}
    if is_api_request(request):
        response = await build_json_response({"error": message}, status)
    elif status == 401:
        return_path = request.rel_url.raw_path_qs if request.method == "GET" else ""
        response = await build_page_response(
            request, "sign_in", {"back": return_path, "is_token_invalid": False}, status
        )
    else:
        response = await build_page_response(request, "error", {"status": status, "message": message}, status)
    response.headers.update(headers | ({"WWW-Authenticate": "Bearer"} if status == 401 else {}))
    return response


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(guard.SECURITY_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if isinstance(response, web.FileResponse) else "no-store"
