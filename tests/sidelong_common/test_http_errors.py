import asyncio

import aiohttp
import pytest

from sidelong_common.http_errors import describe_request_error


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("scheme", "response", "expected"),
    [
        ("http", "refuse", "connection refused"),
        ("http", "hang", "the request timed out"),
        ("http", "", "the server closed the connection"),
        ("http", "SSH-2.0\r\n\r\n", "the response is not valid HTTP"),
        ("https", "HTTP/1.1 400 Bad Request\r\n\r\n", "the TLS handshake failed"),
    ],
)
async def test_failed_request_is_described_in_words(scheme, response, expected):
    async def respond(reader, writer):
        await reader.read(-1 if response == "hang" else 65536)
        writer.write(response.encode())
        writer.close()

    timeout = aiohttp.ClientTimeout(0.05 if response == "hang" else 10)
    async with await asyncio.start_server(respond, "127.0.0.1", 0) as server, aiohttp.ClientSession() as client:
        url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}/secret"
        if response == "refuse":
            server.close()
        with pytest.raises((aiohttp.ClientError, TimeoutError)) as raised:
            await client.post(url, timeout=timeout)
    assert describe_request_error(raised.value) == expected
