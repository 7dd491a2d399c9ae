"""Renders templates to HTML. Everything is escaped, and no template or filter marks a value as safe."""

from typing import get_args

from jinja2 import Environment, PackageLoader, StrictUndefined
from yarl import URL

from detectors.detector import pluralize
from sidelong.session_rows import MAX_ANNOTATIONS_PER_FINDING
from sidelong.web import filters
from sidelong.web.links import build_session_path, build_span_path, get_relative_root
from sidelong.web.parameters import Json
from sidelong.web.views.names import NO_NAME
from trajectory.findings import Category

MAX_COLLAPSED_LENGTH = 2_000_000

_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    finalize=filters.escape_bidi_overrides,
)
_environment.filters.update({function.__name__: function for function in filters.FILTERS}, pluralize=pluralize)
_environment.globals.update(
    MAX_ANNOTATIONS_PER_FINDING=MAX_ANNOTATIONS_PER_FINDING, CATEGORIES=get_args(Category), NO_NAME=NO_NAME
)


class PageContext:
    """The URL of the current page, and builders of links relative to it."""

    def __init__(self, url: URL) -> None:
        self.root, self.query = get_relative_root(url.raw_path), url.query
        self.path = url.raw_path.lstrip("/")
        self.path_with_query = url.raw_path_qs.lstrip("/")
        self._remaining_length = MAX_COLLAPSED_LENGTH

    def limit_collapsed_text(self, text: str) -> str:
        """Return as much of `text` as still fits in the page's `MAX_COLLAPSED_LENGTH`."""
        included = text[: self._remaining_length]
        self._remaining_length -= len(included)
        excess = len(text) - len(included)
        return f"{included}\n… and {excess:,} more characters in the JSON\n" if excess else included

    def build_session_url(self, session_id: str) -> str:
        return self.root + build_session_path(session_id)

    def build_span_url(self, trace_id: str, span_id: str | None = None) -> str:
        return self.root + build_span_path(trace_id, span_id)

    def build_url(self, path: str, **query: object) -> str:
        query_string = URL().with_query({key: str(value) for key, value in query.items() if value not in (None, "")})
        return f"{self.root}{path}{query_string}"

    def build_url_with_query(self, path: str, **overrides: object) -> str:
        """Keep this page's query, so that filters carry over. An override of None removes its key."""
        inherited = [(key, value) for key, value in self.query.items() if value and key not in overrides]
        overridden = [(key, str(value)) for key, value in overrides.items() if value is not None]
        return f"{self.root}{path}{URL().with_query(inherited + overridden)}"

    def update_query(self, **overrides: object) -> str:
        return self.build_url_with_query(self.path, **overrides)


def render_template(template: str, data: Json, url: URL, has_token: bool) -> str:
    return _environment.get_template(f"{template}.html").render(
        data, page_context=PageContext(url), has_token=has_token
    )
