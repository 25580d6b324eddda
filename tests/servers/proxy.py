"""A proxy on loopback that records requests, and adds delay and faults to them."""

import http.client
import itertools
import socket
import struct
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from tests.servers.web import LoopbackServer

#: The faults that a client must ride out. The last three strike halfway through the reply's body.
FAULTS = (500, 503, "reset", "stall", "short")
_PIECE = 1 << 20
_NOT_FORWARDED = {"connection", "expect", "transfer-encoding"}


@dataclass
class Request:
    method: str
    path: str
    range: str | None
    body: bytes
    fault: int | str | None = None
    status: int | None = None
    fetched: int = 0  # bytes in the reply's body


class Proxy(LoopbackServer):
    """Forwards to `upstream` while entered. `delay` (seconds) and `fault` may be changed at any time.

    `fault(request)` returns None, an HTTP status to answer with, one of FAULTS, "no_range" (the Range header is
    dropped), "silent" (no reply ever comes) or "lost" (the server acts on the request, and its reply is dropped).
    """

    def __init__(self, upstream, *, delay=0.0, fault=None):
        super().__init__(_Forwarder)
        self.upstream = urlsplit(upstream).netloc
        self.delay = delay
        self.fault = fault
        self.requests = []

    def take(self):
        """Return the requests since the last call."""
        taken, self.requests = self.requests, []
        return taken


def every(count, faults=FAULTS):
    """A `fault` that strikes one request in `count`, with each of `faults` in turn."""
    return in_turn(itertools.chain.from_iterable([None] * (count - 1) + [fault] for fault in itertools.cycle(faults)))


def in_turn(faults):
    """A `fault` that gives these to the next requests, and none after that."""
    faults, lock = iter(faults), threading.Lock()

    def fault(request):
        with lock:
            return next(faults, None)

    return fault


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.upstream = http.client.HTTPConnection(self.server.upstream)
        self.buffer = memoryview(bytearray(_PIECE))
        try:
            super().handle()
        finally:
            self.upstream.close()

    def forward(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionResetError
        request = Request(self.command, self.path, self.headers.get("Range") or self.headers.get("x-ms-range"), body)
        fault = request.fault = self.server.fault and self.server.fault(request)
        request.body = body if length < _PIECE else b""  # the record keeps only small bodies
        self.server.requests.append(request)
        time.sleep(self.server.delay)
        if isinstance(fault, int):
            self.answer(fault, [("Content-Length", "0")])
        elif fault == "silent":
            self.break_off("stall")
        else:
            reply = self.ask_upstream(body, _NOT_FORWARDED | ({"range"} if fault == "no_range" else set()))
            request.status = reply.status
            with reply:
                self.relay(reply, request)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def ask_upstream(self, body, dropped):
        headers = {name: value for name, value in self.headers.items() if name.lower() not in dropped}
        if self.upstream.sock and _has_hung_up(self.upstream.sock):
            self.upstream.close()
        self.upstream.request(self.command, self.path, body or None, headers)
        return self.upstream.getresponse()

    def relay(self, reply, request):
        headers = [(name, value) for name, value in reply.getheaders() if name.lower() not in _NOT_FORWARDED]
        broken = request.fault in ("reset", "stall", "short", "lost")
        if reply.length is None or broken:
            body = reply.read()
            if reply.getheader("Content-Length") is None:
                headers.append(("Content-Length", str(len(body))))
            if request.fault != "lost" and (body or not broken):
                body = body[: len(body) // 2] if broken else body
                request.fetched = len(body)
                self.answer(reply.status, headers)
                self.wfile.write(body)
            if broken:
                self.break_off(request.fault)
            return
        request.fetched = reply.length
        self.answer(reply.status, headers)
        while count := reply.readinto(self.buffer):
            self.wfile.write(self.buffer[:count])

    def answer(self, status, headers):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()

    def break_off(self, how):
        self.close_connection = True
        if how == "stall":
            self.rfile.read(1)  # until the client gives up
        elif how != "short":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    def log_message(self, *arguments):
        pass


def _has_hung_up(connection):
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
    except OSError:
        return True
