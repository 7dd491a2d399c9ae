"""Describes why an HTTP request failed."""

import os

import aiohttp


def describe_request_error(error: Exception) -> str:
    """Never quotes the message of `error`, which may hold a URL that is a credential."""
    match error:
        case TimeoutError():
            return "the request timed out"
        case aiohttp.ClientConnectorDNSError():
            return "the host name could not be resolved"
        case aiohttp.ClientConnectorCertificateError():
            return "the server's TLS certificate could not be verified"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientHttpProxyError() | aiohttp.ClientProxyConnectionError():
            return "the connection through the proxy failed"
        case OSError(errno=int(error_number)):
            return os.strerror(error_number).lower()
        case aiohttp.ClientConnectorError():
            return "no address of the host accepted the connection"
        case aiohttp.ClientConnectionError():
            return "the server closed the connection"
        case aiohttp.ClientResponseError() | aiohttp.ClientPayloadError():
            return "the response is not valid HTTP"
    return "the URL or a header is invalid"
