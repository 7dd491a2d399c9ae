"""Generates the API's OpenAPI document from its routes and their types."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from sidelong.web.parameters import Json
from sidelong.web.route_builders import ApiRoute
from sidelong.web.schemas.common import ErrorResponse

_REFERENCE_TEMPLATE = "#/components/schemas/{name}"
_PATH_PARAMETER = re.compile(r"\{(\w+)(?::[^}]*)?\}")


def build_openapi_document(routes: Sequence[ApiRoute]) -> Json:
    response_types = [str if isinstance(route.response_type, str) else route.response_type for route in routes]
    (error_schema, *response_schemas), components = msgspec.json.schema_components(
        [ErrorResponse, *response_types], ref_template=_REFERENCE_TEMPLATE
    )
    paths: dict[str, Json] = {}
    for route, response_schema in zip(routes, response_schemas, strict=True):
        media_type = route.response_type if isinstance(route.response_type, str) else "application/json"
        responses = {
            "200": {"description": "Success", "content": {media_type: {"schema": response_schema}}},
            "default": {"description": "An error", "content": {"application/json": {"schema": error_schema}}},
        }
        operation = _describe_request(route) | {"responses": responses}
        paths.setdefault(_PATH_PARAMETER.sub(r"{\1}", route.path), {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Sidelong", "version": version("sidelong")},
        "servers": [{"url": ".."}],  # Relative to this document, so that it holds behind a proxy's prefix.
        "security": [{"ui_token": []}, {}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"ui_token": {"type": "http", "scheme": "bearer"}}},
    }


def _describe_request(route: ApiRoute) -> Json:
    schema = msgspec.json.schema(route.parameters_type, schema_hook=_describe_text_type)
    schema = schema["$defs"][route.parameters_type.__name__]
    path_names, properties = _PATH_PARAMETER.findall(route.path), schema["properties"]
    parameters = [{"name": name, "in": "path", "required": True, "schema": properties.pop(name)} for name in path_names]
    required = schema["required"] = [name for name in schema["required"] if name in properties]
    operation: Json = {
        "operationId": route.name + "_by_query" * route.path.endswith("/"),
        "summary": route.name.replace("_", " ").capitalize(),
        "parameters": parameters,
    }
    if route.method == "POST":
        return operation | {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
    parameters += [
        {"name": name, "in": "query", "required": name in required, "schema": property_schema}
        for name, property_schema in properties.items()
    ]
    return operation


def _describe_text_type(custom_type: type) -> dict[str, Any]:
    """A custom type of a parameter parses text."""
    return {"type": "string", "description": custom_type.__doc__ or ""}
