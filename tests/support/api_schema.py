"""Validates the API's responses against its OpenAPI document."""

import re
from functools import cache

import jsonschema_rs
import msgspec

from sidelong.web.openapi import build_openapi_document
from sidelong.web.routes import API_ROUTES


@cache
def _build_strict_document():
    """A response may not have a field that its type in sidelong/web/schemas lacks."""
    document = msgspec.json.decode(msgspec.json.encode(build_openapi_document(API_ROUTES)))
    for schema in document["components"]["schemas"].values():
        if "properties" in schema:
            schema["additionalProperties"] = False
    return document


@cache
def _build_validator(path_template, method, status):
    document = _build_strict_document()
    responses = document["paths"][path_template][method]["responses"]
    schema = responses.get(str(status), responses["default"])["content"]["application/json"]["schema"]
    return jsonschema_rs.Draft202012Validator(schema | {"components": document["components"]}, validate_formats=True)


def validate_response(method, path, status, body):
    for template, operations in _build_strict_document()["paths"].items():
        if method.lower() in operations and re.fullmatch(template.replace("{id}", ".+"), path, re.DOTALL):
            errors = _build_validator(template, method.lower(), status).iter_errors(body)
            messages = [f"{error.instance_path}: {error.message[:300]}" for error in errors]
            assert not messages, f"{method} {template} does not match its type in sidelong/web/schemas: {messages}"
            return
    assert status >= 400, f"{method} {path} is not in API_ROUTES"
