"""OTLP clients that send one request and classify the response."""

import gzip
import re
from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

import aiohttp
import anyio
import grpc
from google.protobuf.message import DecodeError
from yarl import URL

from collector.exporters.endpoint import REQUEST_TIMEOUT_SECONDS, get_retry_delay
from collector.exporters.forwarding.settings import ForwardSettings
from collector.ingest.receivers.service import EXPORT_SERVICES
from sidelong_common.http_errors import describe_request_error
from trajectory.otlp.schema import Signal

# `retry` also covers a wrong address or key: the spans are kept until the user corrects the configuration.
# `failed` is either an outage or one record that the destination cannot process, and the status does not say which.
ExportStatus = Literal["sent", "retry", "failed", "too_large", "refused", "unsupported"]

_HTTP_STATUSES: dict[int, ExportStatus] = {
    400: "refused",
    422: "refused",
    413: "too_large",
    **dict.fromkeys((403, 500), "failed"),  # A web application firewall returns 403 for a record's content.
    **dict.fromkeys((404, 405, 415, 501), "unsupported"),
}
_GRPC_STATUSES: dict[grpc.StatusCode, ExportStatus] = {
    grpc.StatusCode.INVALID_ARGUMENT: "refused",
    **dict.fromkeys((grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN, grpc.StatusCode.PERMISSION_DENIED), "failed"),
    grpc.StatusCode.UNIMPLEMENTED: "unsupported",
}


class ExportResult(NamedTuple):
    status: ExportStatus
    cause: str = ""
    retry_delay: float = 0
    rejected_count: int = 0
    """Records rejected in a partial success."""


class Exporter(ABC):
    def __init__(self, settings: ForwardSettings, signal: Signal) -> None:
        self._url = URL(settings.url.reveal())
        self._headers = {name.lower(): value.reveal() for name, value in settings.headers.items()}
        self._signal, self._service = signal, EXPORT_SERVICES[signal]

    @abstractmethod
    async def send(self, request: bytes) -> ExportResult: ...

    def _parse_success(self, response: bytes) -> ExportResult:
        try:
            partial_success = self._service.response.FromString(response).partial_success
        except DecodeError:  # Some backends respond with JSON.
            return ExportResult("sent")
        return ExportResult(
            "sent", "a partial success", rejected_count=getattr(partial_success, self._service.rejected_field)
        )


class HttpExporter(Exporter):
    def __init__(self, settings: ForwardSettings, signal: Signal, client: aiohttp.ClientSession) -> None:
        super().__init__(settings, signal)
        self._client = client
        self._url = self._url.with_path(
            re.sub(r"(/v1/traces)?/?$", f"/v1/{signal}", self._url.path, count=1), keep_query=True
        )
        self._headers |= {"content-type": "application/x-protobuf", "content-encoding": "gzip"}

    async def send(self, request: bytes) -> ExportResult:
        body = await anyio.to_thread.run_sync(gzip.compress, request, 1)
        try:
            async with self._client.post(
                self._url, data=body, headers=self._headers, allow_redirects=False
            ) as response:
                if 200 <= response.status < 300:
                    return self._parse_success(await response.content.read(2**16))
                status = _HTTP_STATUSES.get(response.status, "retry")
                return ExportResult(status, f"HTTP {response.status}", get_retry_delay(response))
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            return ExportResult("retry", describe_request_error(error))


class GrpcExporter(Exporter):
    async def send(self, request: bytes) -> ExportResult:
        """Opens a channel per request, which is cheap at one request per second and needs no lifecycle management."""
        target, options = f"{self._url.host_subcomponent}:{self._url.port}", [("grpc.use_local_subchannel_pool", 1)]
        if self._url.scheme == "https":
            channel = grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(), options)
        else:
            channel = grpc.aio.insecure_channel(target, options)
        async with channel:
            export: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
            export = channel.unary_unary(f"/{self._service.service_name}/Export")
            try:
                return self._parse_success(
                    await export(request, metadata=tuple(self._headers.items()), timeout=REQUEST_TIMEOUT_SECONDS)
                )
            except grpc.aio.AioRpcError as error:
                code = error.code()
                is_too_large = code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger" in (error.details() or "")
                return ExportResult("too_large" if is_too_large else _GRPC_STATUSES.get(code, "retry"), code.name)
