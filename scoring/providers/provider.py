"""The base class of providers: the HTTP request and its errors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from urllib.request import getproxies, proxy_bypass

import aiohttp
import anyio
import msgspec
from yarl import URL

from scoring.request import JudgeRequest
from scoring.settings import JudgeSettings
from sidelong_common.backoff import parse_retry_after
from sidelong_common.http_errors import describe_request_error

ErrorCause = Literal[
    "rate_limit", "unavailable", "timeout", "rejected", "refusal", "cut", "invalid", "context_overflow"
]
TokenCount = Annotated[int, msgspec.Meta(ge=0, le=10**9)] | None
Body = TypeVar("Body")

_MAX_ERROR_BODY_CHARACTERS = 300


class Usage(NamedTuple):
    input_tokens: int
    """Includes cached tokens."""
    output_tokens: int
    """Includes reasoning tokens."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class JudgeResponse(NamedTuple):
    text: str = ""
    error_cause: ErrorCause | None = None
    model: str | None = None
    usage: Usage | None = None
    header_names: tuple[str, ...] = ()
    system_fingerprint: str | None = None


class JudgeRequestError(Exception):
    """The HTTP request failed. The message may quote the response body, and therefore session content."""

    def __init__(self, cause: ErrorCause, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.cause, self.retry_after = cause, retry_after

    @property
    def is_retryable(self) -> bool:
        return self.cause != "rejected"


class Provider(ABC):
    def __init__(self, settings: JudgeSettings, url: str, headers: dict[str, str]) -> None:
        self._settings, self._url = settings, URL(url)
        configured_headers = {name.lower(): value.reveal() for name, value in settings.headers.items()}
        headers = {"content-type": "application/json"} | headers | configured_headers
        self._headers = {name: value for name, value in headers.items() if value}

    @abstractmethod
    async def send_request(self, request: JudgeRequest) -> JudgeResponse:
        """Raises JudgeRequestError."""

    @cached_property
    def _client(self) -> aiohttp.ClientSession:
        """Created at the first request, because it needs a running event loop."""
        return aiohttp.ClientSession(
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            proxy=_get_proxy_url(self._url),
        )

    async def close(self) -> None:
        await self._client.close()

    async def _post_json(self, body: dict[str, Any], response_type: type[Body]) -> tuple[Body | None, tuple[str, ...]]:
        """Return the response body, or None if it is not a `response_type`, and the response's header names."""
        timeout, data = self._settings.timeout, msgspec.json.encode(_merge_patch(body, self._settings.parameters))
        try:
            with anyio.fail_after(timeout):
                # A redirect would send the key and the trace to another server.
                async with self._client.post(self._url, data=data, allow_redirects=False) as response:
                    content = await response.read()
        except TimeoutError:
            raise JudgeRequestError("timeout", f"the judge did not respond within {timeout:g} s") from None
        except aiohttp.ClientError as error:
            cause = describe_request_error(error)
            raise JudgeRequestError("unavailable", f"the judge cannot be reached ({cause})") from None
        status, headers = response.status, response.headers
        if status >= 300:
            message = (
                f"the judge responded with HTTP {status}: {self._redact_secrets(content.decode(errors='replace'))}"
            )
            raise JudgeRequestError(
                _classify_status(status, headers), message.removesuffix(": "), parse_retry_after(headers)
            )
        try:
            return msgspec.json.decode(content, type=response_type), tuple(headers)
        except (ValueError, RecursionError):
            return None, ()

    def _redact_secrets(self, text: str) -> str:
        for secret in filter(None, (self._settings.api_key, *self._settings.headers.values())):
            text = text.replace(secret.reveal(), repr(secret))
        return " ".join(text[:_MAX_ERROR_BODY_CHARACTERS].split())


def _get_proxy_url(url: URL) -> str | None:
    """Replaces aiohttp's `trust_env`, which would also send credentials from `.netrc` to the judge."""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _merge_patch(target: Any, patch: Any) -> Any:
    """JSON Merge Patch (RFC 7396): objects merge recursively, and null removes a key."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    merged = target | {key: _merge_patch(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _classify_status(status: int, headers: Mapping[str, str]) -> ErrorCause:
    is_retryable = status in (408, 409, 429) or status >= 500
    if not {"true": True, "false": False}.get(headers.get("x-should-retry", ""), is_retryable):
        return "rejected"
    return "rate_limit" if status == 429 else "unavailable"
