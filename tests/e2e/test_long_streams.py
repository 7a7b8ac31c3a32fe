"""A stream lives as long as a byte passes now and then, in either direction."""
import time

import pytest

from harness import Response, chunked, request_bytes
from harness.http2 import Http2Client

EVENT = b"data: one more token\n\n"
IDLE_SECONDS = 2


@pytest.mark.parametrize("protocol", ["http1", "http2"])
def test_a_stream_outlives_the_idle_time_out_until_it_falls_silent(proxy, tls_origin, protocol):
    def talk(request):
        headers = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        yield Response(200, headers=headers).head()
        for _ in range(15):
            yield chunked(EVENT).removesuffix(chunked())
            time.sleep(IDLE_SECONDS / 10)
        tls_origin.closing.wait()

    tls_origin.fallback = talk
    proxy.allow(tls_origin, flags=["--idle-timeout", IDLE_SECONDS, "--head-timeout", IDLE_SECONDS])
    if protocol == "http2":
        response = Http2Client(proxy, tls_origin).request("GET", "/")
        assert response.body == EVENT * 15 and response.reset
    else:
        received = proxy.tunnel(tls_origin).send(request_bytes("GET", "/", tls_origin.authority)).rest()
        assert received.count(EVENT) == 15 and not received.endswith(b"\r\n" + chunked())
    assert proxy.event(action="request")["event"]["outcome"] == "failure"
    assert proxy.events(action="stream_opened")
