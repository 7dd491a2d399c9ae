"""Checks of the Host header and of the origin of a write."""

from aiohttp import web
from yarl import URL

from sidelong.addresses import is_loopback
from sidelong.config import Config
from sidelong.web.parameters import RequestError

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # With no-referrer, a form's Origin would be null.
    "Cross-Origin-Resource-Policy": "same-origin",
}


def check_host(request: web.Request, config: Config) -> None:
    """Prevents DNS rebinding: another site could read sessions by resolving its name to a loopback address."""
    try:
        host = request.url.host or ""
    except ValueError as error:
        raise RequestError(400, "the Host header is not a host") from error
    is_known = is_loopback(host) or (config.public_url is not None and host == URL(config.public_url).host)
    if not is_known and (is_loopback(config.ui.host) or config.ui_token is None):
        raise RequestError(403, "unknown Host; set public_url to allow it")


def check_origin(request: web.Request, config: Config) -> None:
    """Prevents cross-site request forgery. A page cannot forge these headers, and other clients send neither."""
    fetch_site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    allowed_origins = [f"http://{request.host}", f"https://{request.host}"]
    allowed_origins += [str(URL(config.public_url).origin())] if config.public_url else []
    is_allowed = fetch_site in ("same-origin", "none") if fetch_site else origin in (None, *allowed_origins)
    if not is_allowed:
        raise RequestError(403, "a page on another site may not change anything here")
