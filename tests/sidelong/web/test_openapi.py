import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from sidelong.web.app import create_web_app
from tests.support.api_schema import validate_response
from tests.support.site import build_booking_trace

pytestmark = pytest.mark.anyio


async def test_document_is_valid_and_has_every_api_route(site):
    document = await site.get_json("/api/openapi.json")
    OpenAPIV31SpecValidator(document).validate()
    routes = [route for route in create_web_app(None, None).router.routes() if route.method != "HEAD"]
    served = {(route.resource.canonical, route.method.lower()) for route in routes}
    documented = {(path, method) for path, operations in document["paths"].items() for method in operations}
    assert documented == {(path, method) for path, method in served if path.startswith("/api/")}


async def test_response_with_a_missing_or_undeclared_field_fails_validation(site):
    """`Site.request` validates every JSON response that any test receives."""
    await site.ingest_traces(build_booking_trace())
    for path in ("/api/sessions/c-1", "/api/choices"):
        body = await site.get_json(path)
        for altered in (body | {"undeclared": 1}, body | {"agent": 1}, dict(list(body.items())[1:])):
            with pytest.raises(AssertionError, match="does not match"):
                validate_response("GET", path, 200, altered)
