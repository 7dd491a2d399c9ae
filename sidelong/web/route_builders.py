"""Turns a view into the route of a page, a form or an API operation."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from sidelong.pipeline import Pipeline
from sidelong.web.parameters import (
    Json,
    Parameters,
    parse_url_parameters,
    read_form_fields,
    read_json_fields,
    select_query,
    validate_fields,
)
from sidelong.web.responses import PIPELINE, build_json_response, build_page_response, build_redirect, run_read_view

View = Callable[[Pipeline, Parameters], Awaitable[Any]]


class ApiRoute(NamedTuple):
    method: str
    path: str
    handler: Handler
    name: str
    parameters_type: type
    """Its fields are in the path, and else in the query of a GET or the body of a POST."""
    response_type: Any
    """The type of a JSON response, or the media type of a download."""


def build_page_route(path: str, query_type: type[Parameters], view: View[Parameters], template: str) -> web.RouteDef:
    async def handle_request(request: web.Request) -> web.Response:
        data = await run_read_view(request, view, parse_url_parameters(request, query_type, is_page=True))
        url = request.rel_url.with_query(select_query(request, query_type, is_page=True))
        return await build_page_response(request, template, data, url=url)

    return web.get(path, handle_request)


def build_api_route(path: str, query_type: type[Parameters], view: View[Parameters], response_type: type) -> ApiRoute:
    async def handle_request(request: web.Request) -> web.Response:
        return await build_json_response(await run_read_view(request, view, parse_url_parameters(request, query_type)))

    return ApiRoute("GET", f"/api{path}", handle_request, view.__name__, query_type, response_type)


def build_write_route(
    path: str, body_type: type[Parameters], view: View[Parameters], response_type: type, writes_to_database: bool = True
) -> ApiRoute:
    async def handle_request(request: web.Request) -> web.Response:
        fields = await read_json_fields(request)
        return await build_json_response(await _run_view(request, fields, body_type, view, writes_to_database))

    return ApiRoute("POST", f"/api{path}", handle_request, view.__name__, body_type, response_type)


def build_form_route(
    path: str,
    body_type: type[Parameters],
    view: View[Parameters],
    template: str | None = None,
    writes_to_database: bool = True,
) -> web.RouteDef:
    """After a submission, render `template`, or else redirect to the form's page."""

    async def handle_request(request: web.Request) -> web.Response:
        fields = await read_form_fields(request)
        return_path = fields.pop("back", None)
        data = await _run_view(request, fields, body_type, view, writes_to_database)
        return await build_page_response(request, template, data) if template else build_redirect(request, return_path)

    return web.post(path, handle_request)


async def _run_view(
    request: web.Request, fields: Json, body_type: type[Parameters], view: View[Parameters], writes_to_database: bool
) -> Any:
    parameters = validate_fields(fields | dict(request.match_info), body_type)
    if writes_to_database:
        return await view(request[PIPELINE], parameters)
    return await run_read_view(request, view, parameters)
