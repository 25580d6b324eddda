"""A proxy on loopback that records requests, and adds delay and faults to them."""

import fcntl
import io
import itertools
import os
import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from socketserver import StreamRequestHandler
from urllib.parse import urlsplit

from tests.servers.web import LoopbackServer

#: The faults that a client must ride out. The last three strike halfway through the reply's body.
FAULTS = (500, 503, "reset", "stall", "short")
_PIECE = 1 << 20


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
    """Forwards to `upstream` while entered. `delay` (seconds), `rate` and `fault` may be changed at any time.

    `rate` is the bytes a second that the bodies of all replies share, as on a slow link.

    `fault(request)` returns None, an HTTP status to answer with, one of FAULTS, "no_range" (the Range header is
    dropped), "silent" (no reply ever comes) or "lost" (the server acts on the request, and its reply is dropped).
    """

    def __init__(self, upstream, *, delay=0.0, rate=None, fault=None):
        super().__init__(_Forwarder)
        self.upstream = urlsplit(upstream).hostname, urlsplit(upstream).port
        self.delay = delay
        self.rate = rate
        self.fault = fault
        self.requests = []
        self._link_is_free, self._link = 0.0, threading.Lock()

    def wait_for_link(self, size):
        """Return when that many bytes would have crossed the link, behind all that were sent before."""
        if rate := self.rate:
            with self._link:
                self._link_is_free = arrival = max(self._link_is_free, time.monotonic()) + size / rate
            time.sleep(max(0, arrival - time.monotonic()))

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


class _Forwarder(StreamRequestHandler):
    """Parses HTTP by hand: the standard library's parsers would cost a benchmark more CPU than its client does."""

    upstream = None

    def handle(self):
        self.buffer = memoryview(bytearray(_PIECE))
        try:
            while self.forward():
                pass
        finally:
            self.hang_up()

    def forward(self):
        """Serve one request, and return whether the connection lives on."""
        line, headers = _read_head(self.rfile)
        if headers.pop("expect", None):
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = _read_exactly(self.rfile, int(headers.get("content-length", 0)))
        request = Request(*line.split()[:2], headers.get("range") or headers.get("x-ms-range"), body)
        fault = request.fault = self.server.fault and self.server.fault(request)
        request.body = body if len(body) < _PIECE else b""  # the record keeps only small bodies
        self.server.requests.append(request)
        time.sleep(self.server.delay)
        if isinstance(fault, int):
            self.wfile.write(_head(f"HTTP/1.1 {fault} Fault", {"content-length": 0}))
            return True
        if fault == "no_range":
            headers.pop("range", None)
        if fault != "silent":
            self.send_upstream(_head(line, headers), body)
            self.relay(request)
        if fault in ("stall", "silent"):
            self.rfile.read(1)  # until the client gives up
        elif fault in ("reset", "lost"):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        return fault in (None, "no_range")

    def send_upstream(self, head, body):
        if self.upstream and _has_hung_up(self.upstream):
            self.hang_up()
        if not self.upstream:
            self.upstream = socket.create_connection(self.server.upstream)
            self.upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.replies = self.upstream.makefile("rb")
        self.upstream.sendall(head + body)

    def relay(self, request):
        line, headers = _read_head(self.replies)
        version, status = line.split()[:2]
        request.status = int(status)
        closes = headers.pop("connection", "").lower() == "close" or version == "HTTP/1.0"
        chunked = headers.pop("transfer-encoding", None)
        source, length = self.replies, 0
        if request.method != "HEAD" and request.status != 204:
            if "content-length" not in headers:
                whole = b"".join(_chunks(self.replies)) if chunked else self.replies.read()
                source, headers["content-length"] = io.BytesIO(whole), len(whole)
            length = int(headers["content-length"])
        broken = request.fault not in (None, "no_range")
        if request.fault != "lost" and (length or not broken):
            left = request.fetched = length // 2 if broken else length
            self.wfile.write(_head(f"HTTP/1.1 {status} Forwarded", headers))
            if left > _PIECE and source is self.replies and hasattr(os, "splice"):
                buffered = source.read(len(source.peek()))
                self.server.wait_for_link(len(buffered))
                self.wfile.write(buffered)
                _splice(self.upstream, self.connection, left - len(buffered), self.server.wait_for_link)
                left = 0
            while left:
                count = source.readinto1(self.buffer[:left])
                if not count:
                    raise ConnectionResetError
                self.server.wait_for_link(count)
                self.wfile.write(self.buffer[:count])
                left -= count
        if closes:
            self.hang_up()

    def hang_up(self):
        if self.upstream:
            self.replies.close()
            self.upstream.close()
            self.upstream = None


def _splice(source, target, length, wait_for_link):
    """Pass bytes on inside the kernel: copying them here would take a benchmark's cores from both of its clients."""
    out, into = os.pipe()
    try:
        with suppress(OSError):
            fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _PIECE)
        while length:
            count = os.splice(source.fileno(), into, min(length, _PIECE))
            if not count:
                raise ConnectionResetError
            length -= count
            wait_for_link(count)
            while count:
                count -= os.splice(out, target.fileno(), count)
    finally:
        os.close(out)
        os.close(into)


def _read_head(file):
    lines = []
    while (line := file.readline()) != b"\r\n":
        if not line:
            raise ConnectionResetError
        lines.append(line.decode("latin-1").rstrip())
    fields = (line.partition(":") for line in lines[1:])
    return lines[0], {name.lower(): value.strip() for name, _, value in fields}


def _head(line, headers):
    return "\r\n".join([line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]).encode("latin-1")


def _read_exactly(file, length):
    data = file.read(length)
    if len(data) < length:
        raise ConnectionResetError
    return data


def _chunks(file):
    while length := int(file.readline().partition(b";")[0], 16):
        yield _read_exactly(file, length + 2)[:-2]
    file.readline()


def _has_hung_up(connection):
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
    except OSError:
        return True
