"""URLs of pages, relative to the root of the `--ui` listener."""

import re
from urllib.parse import quote, unquote


def build_session_path(session_id: str) -> str:
    """Browsers and proxies resolve `..` and `//` in a path, however they are encoded, so such ids go in the query."""
    is_path_safe = {"", ".", ".."}.isdisjoint(session_id.split("/"))
    return f"sessions/{'' if is_path_safe else '?id='}{quote(session_id, safe='')}"


def build_session_url(base_url: str, session_id: str) -> str:
    return f"{base_url.rstrip('/')}/{build_session_path(session_id)}"


def build_issue_url(base_url: str, issue_id: str) -> str:
    return f"{base_url.rstrip('/')}/issues/{quote(issue_id, safe='')}"


def parse_session_url(url: str) -> str | None:
    """Return the session id in a URL from `build_session_url`."""
    match = re.search(r"/sessions/(?:\?id=)?([^/?#]+)$", url)
    return unquote(match[1]) if match else None


def build_span_path(trace_id: str, span_id: str | None = None) -> str:
    return f"traces/{quote(trace_id, safe='')}" + (f"?span={quote(span_id, safe='')}" if span_id else "") + "#selected"


def get_relative_root(raw_path: str) -> str:
    """Links are relative, so that they work behind a proxy that serves the pages under a prefix."""
    return "../" * (raw_path.count("/") - 1) or "./"
