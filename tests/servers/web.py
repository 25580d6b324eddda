"""HTTP servers that run on threads of the calling process."""

import io
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class LoopbackServer(ThreadingHTTPServer):
    """Serves while it is entered, and leaves no thread or connection behind."""

    request_queue_size = 1024
    daemon_threads = False

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._connections = set()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))

    def use_tls(self, folder):
        """Serve HTTPS, and return the file of a new certificate of its own."""
        certificate, key = folder / "certificate.pem", folder / "key.pem"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test"
        files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
        subprocess.run([*command.split(), *files], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = self.url.replace("http:", "https:")
        return str(certificate)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self._thread.join()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def process_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # clients may hang up at any time
            super().handle_error(request, client_address)


class Files(SimpleHTTPRequestHandler):
    """Python's own file server, which ignores Range and gives no ETag."""

    def log_message(self, *arguments):
        pass


class RangedFiles(Files):
    protocol_version = "HTTP/1.1"

    def send_head(self):
        path = self.translate_path(self.path)
        if not os.path.isfile(path):
            return self.send_error(404)
        with open(path, "rb") as file:
            found = os.fstat(file.fileno())
            wanted, status = range(found.st_size), 200
            if asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
                first, last = asked.groups()
                wanted, status = wanted[int(first or f"-{last}") : int(last) + 1 if first and last else None], 206
                if not wanted:
                    return self.send_error(416)
            body = os.pread(file.fileno(), len(wanted), wanted.start)
        self.send_response(status)
        if asked:
            self.send_header("Content-Range", f"bytes {wanted.start}-{wanted[-1]}/{found.st_size}")
        self.send_header("ETag", f'"{found.st_ino}-{found.st_size}-{found.st_mtime_ns}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return io.BytesIO(body)


def answering(reply):
    """A server on which `reply(request)` gives each status, headers and body. A header that is None is left out.

    The request has `command`, `path`, `headers` and `body`.
    """

    class Handler(Files):
        def answer(self):
            if self.headers["Expect"]:
                self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = reply(self)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_POST = do_DELETE = answer

    return LoopbackServer(Handler)


def scripted(reply):
    """A server on which `reply(path, headers)` gives each status, headers and body."""
    return answering(lambda request: reply(request.path, request.headers))


def ranged(request_headers, data, headers):
    """The status, headers and body of a server that honours Range."""
    asked = re.fullmatch(r"bytes=(\d*)-(\d*)", request_headers.get("Range", ""))
    if not asked:
        return 200, headers, data
    first, last = asked.groups()
    wanted = range(len(data))[int(first or f"-{last}") : int(last) + 1 if first and last else None]
    if not wanted:
        return 416, {}, b""
    span = f"bytes {wanted.start}-{wanted[-1]}/{len(data)}"
    return 206, headers | {"Content-Range": span}, data[wanted.start : wanted.stop]


@contextmanager
def serve_folder(folder, *, ranges=True):
    """Yield the URL at which the files of `folder` are served."""
    with LoopbackServer(partial(RangedFiles if ranges else Files, directory=str(folder))) as server:
        yield server.url
