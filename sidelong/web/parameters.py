"""Parses and validates request parameters, and paginates results."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from sidelong_common.validation import SettingsError, convert_settings

Json = dict[str, Any]
Parameters = TypeVar("Parameters")
PageNumber = Annotated[int, msgspec.Meta(ge=1, le=10**6)]


class RequestError(Exception):
    """An HTTP status, and a message for the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def parse_url_parameters(request: web.Request, target: type[Parameters], is_page: bool = False) -> Parameters:
    return validate_fields(_collect_fields(select_query(request, target, is_page)) | dict(request.match_info), target)


def select_query(request: web.Request, target: type, is_page: bool) -> list[tuple[str, str]]:
    """Drop the keys that mail and chat programs add to a link: `utm_*`, and on a page any that resembles no field."""
    fields = {field.encode_name: field.type for field in msgspec.structs.fields(target)}
    pairs = []
    for key, value in request.query.items():
        if (name := key.strip().lower()) in fields:
            is_text = fields[name] in (str, str | None)  # A name or an id may itself end in a space.
            pairs.append((name, value if is_text else value.strip()))
        elif not name.startswith("utm_") and (not is_page or difflib.get_close_matches(name, fields, cutoff=0.8)):
            pairs.append((key, value))
    return pairs


async def read_form_fields(request: web.Request) -> Json:
    """Includes the URL's query, where a browser does not rewrite line breaks."""
    if request.content_type != "application/x-www-form-urlencoded":
        raise RequestError(415, "expected a form")
    try:
        return _collect_fields([*request.query.items(), *(await request.post()).items()])
    except (ValueError, LookupError) as error:
        raise RequestError(400, "the form is not in UTF-8") from error


async def read_json_fields(request: web.Request) -> Json:
    try:
        return msgspec.json.decode(await request.read(), type=Json)
    except (ValueError, RecursionError) as error:
        raise RequestError(400, f"expected a JSON object: {error}") from error


def _collect_fields(pairs: Iterable[tuple[str, Any]]) -> Json:
    """Drop the empty values that a form sends. A repeated key becomes a list."""
    values: dict[str, list[Any]] = {}
    for key, value in pairs:
        if value != "":
            values.setdefault(key, []).append(value)
    return {key: key_values if len(key_values) > 1 else key_values[0] for key, key_values in values.items()}


def validate_fields(fields: Json, target: type[Parameters]) -> Parameters:
    for key, value in fields.items():
        for text in (key, *(value if isinstance(value, list) else [value])):
            if isinstance(text, str) and ("\0" in text or text.encode(errors="replace").decode() != text):
                raise RequestError(400, f"{key!a}: expected text in UTF-8, with no NUL")
    try:
        return convert_settings(fields, target)
    except SettingsError as error:
        raise RequestError(400, str(error)) from error


def paginate_items(total: int, page: int, page_size: int, key: str = "page") -> tuple[slice, Json]:
    """Return the slice of items on `page`, and the response's `paging` object."""
    page_count = max(1, -(-total // page_size))
    if page > page_count:
        raise RequestError(404, f"{key}: the last is {page_count}")
    return slice((page - 1) * page_size, page * page_size), {"page": page, "pages": page_count, "total": total}


def find_page(matches: Sequence[bool], page_size: int) -> int:
    """Return the page of the first true item of `matches`, or 1 if there is none."""
    return matches.index(True) // page_size + 1 if any(matches) else 1
