"""HTTP servers that run on threads of the calling process."""

import io
import os
import re
import socket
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


@contextmanager
def serve_folder(folder, *, ranges=True):
    """Yield the URL at which the files of `folder` are served."""
    with LoopbackServer(partial(RangedFiles if ranges else Files, directory=str(folder))) as server:
        yield server.url
