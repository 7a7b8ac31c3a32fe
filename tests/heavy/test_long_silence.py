"""Minutes of silence end no exchange under the default time-outs."""
from harness import Response, request_bytes

SILENCE = 125


def test_a_slow_answer_arrives_and_a_quiet_stream_stays_open(proxy, tls_origin):
    def think(request):
        tls_origin.closing.wait(SILENCE)
        return Response(200, "thought")

    def stream(request):
        yield Response(200, headers={"Content-Length": 8}).head() + b"open"
        tls_origin.closing.wait(SILENCE)
        yield b"shut"

    tls_origin.routes = {"/think": think, "/stream": stream}
    proxy.allow(tls_origin)
    clients = [proxy.tunnel(tls_origin).send(request_bytes("GET", path, tls_origin.authority))
               for path in tls_origin.routes]
    for client in clients:
        client.socket.settimeout(2 * SILENCE)
    assert [client.response().text for client in clients] == ["thought", "openshut"]
