"""Signing in and out. The cookie holds a signed id and expiry, and the database lists the ids that were signed out."""

import hashlib
import hmac
import secrets
from typing import NamedTuple

from aiohttp import web

from collector.ingest.receivers.settings import is_authorized
from sidelong.pipeline import Pipeline
from sidelong.web.parameters import read_form_fields
from sidelong.web.responses import PIPELINE, build_page_response, build_redirect, run_read_view
from storage import metadata, revoked_cookies

COOKIE_MAX_AGE_SECONDS = 7 * 86400


class _Cookie(NamedTuple):
    id: str
    expires_at: float


class _CookieCodec:
    """Keyed by the token and the database. The key also sets the name, since a host's ports share cookies."""

    def __init__(self, token: str, hash_key: str) -> None:
        self._key = hmac.digest(token.encode(), f"cookie {hash_key}".encode(), hashlib.sha256)
        self.name = f"sidelong-{self._sign('name')[:12]}"

    def encode(self, cookie: _Cookie) -> str:
        payload = f"{cookie.id}.{cookie.expires_at:.0f}"
        return f"{payload}.{self._sign(payload)}"

    def decode(self, request: web.Request) -> _Cookie | None:
        payload, _, signature = request.cookies.get(self.name, "").rpartition(".")
        if not hmac.compare_digest(signature.encode(errors="replace"), self._sign(payload).encode()):
            return None
        cookie_id, _, expires_at = payload.partition(".")
        return _Cookie(cookie_id, float(expires_at))

    def _sign(self, text: str) -> str:
        return hmac.new(self._key, text.encode(errors="replace"), hashlib.sha256).hexdigest()


async def _create_codec(pipeline: Pipeline) -> _CookieCodec:
    assert pipeline.config.ui_token is not None
    return _CookieCodec(pipeline.config.ui_token.reveal(), await metadata.get_hash_key(pipeline.database))


async def _has_valid_cookie(pipeline: Pipeline, request: web.Request) -> bool:
    if (cookie := (await _create_codec(pipeline)).decode(request)) is None:
        return False
    async with pipeline.database.begin_read() as connection:
        return cookie.expires_at > connection.now and not await revoked_cookies.is_cookie_revoked(connection, cookie.id)


async def is_signed_in(request: web.Request) -> bool:
    token = request[PIPELINE].config.ui_token
    if token is None or is_authorized(token, request.headers.get("Authorization")):
        return True
    return bool(request.cookies) and await run_read_view(request, _has_valid_cookie, request)


async def handle_sign_in(request: web.Request) -> web.Response:
    fields, pipeline = await read_form_fields(request), request[PIPELINE]
    if not is_authorized(pipeline.config.ui_token, f"Bearer {str(fields.get('token', '')).strip()}"):
        data = {"back": fields.get("back", ""), "is_token_invalid": True}
        return await build_page_response(request, "sign_in", data, 401)
    response = build_redirect(request, fields.get("back"))
    if pipeline.config.ui_token is not None:
        codec = await _create_codec(pipeline)
        async with pipeline.database.begin_read() as connection:
            cookie = _Cookie(secrets.token_hex(16), connection.now + COOKIE_MAX_AGE_SECONDS)
        response.set_cookie(
            *(codec.name, codec.encode(cookie)),
            max_age=COOKIE_MAX_AGE_SECONDS,
            httponly=True,
            samesite="Lax",  # Allows a webhook's link.
            secure=(pipeline.config.public_url or "").startswith("https:"),
        )
    return response


async def handle_sign_out(request: web.Request) -> web.Response:
    response, pipeline = build_redirect(request, ""), request[PIPELINE]
    if pipeline.config.ui_token is not None:
        codec = await _create_codec(pipeline)
        if cookie := codec.decode(request):
            async with pipeline.database.begin_transaction() as transaction:
                await revoked_cookies.revoke_cookie(transaction, *cookie)
        response.del_cookie(codec.name)
    return response
