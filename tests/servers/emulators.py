"""moto and gcp-storage-emulator, with what they lack of the real services. Also an FTP server.

Usage: emulators s3|google|ftp|old_ftp PORT
"""

import io
import json
import logging
import sys
import threading
from functools import partial
from http.server import HTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from tests.servers.processes import BUCKET, KEY, SECRET

#: A bucket that is left as the emulator has it, with no generation on downloads and no preconditions.
STOCK_BUCKET = "stock"


def serve_s3(port):
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app, lock = create_backend_app("s3"), threading.Lock()

    def one_at_a_time(environ, start_response):
        # moto checks a condition and writes in two steps, and closes an object that another request is reading.
        environ["wsgi.input"] = io.BytesIO(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)))
        with lock:
            return list(app(environ, start_response))

    make_server("127.0.0.1", port, one_at_a_time, threaded=True).serve_forever()


def serve_google(port):
    from gcp_storage_emulator.exceptions import NotFound
    from gcp_storage_emulator.handlers.buckets import create_bucket
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage

    class WithGenerations(RequestHandler):
        """Adds ifGenerationMatch on uploads, x-goog-generation on downloads, pages in listings and empty uploads."""

        def generation(self, name):
            try:
                return self.storage.get_file_obj(BUCKET, name)["generation"]
            except NotFound:
                return "0"

        def do_POST(self):
            query = {name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()}
            wanted = query.get("ifGenerationMatch")
            if wanted and f"/b/{BUCKET}/" in self.path and wanted != self.generation(query["name"]):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.send_error(412)
                return
            if query.get("uploadType") == "media" and self.headers["Content-Length"] == "0":
                parts = ("application/json", json.dumps({"name": query["name"]})), ("application/octet-stream", "")
                body = ("".join(f"--x\nContent-Type: {kind}\n\n{text}\n" for kind, text in parts) + "--x--").encode()
                self.path, self.rfile = self.path.replace("=media", "=multipart"), io.BytesIO(body)
                self.headers.replace_header("Content-Length", str(len(body)))
                self.headers.replace_header("Content-Type", "multipart/related; boundary=x")
            super().do_POST()

        def do_GET(self):
            address = urlsplit(self.path)
            query = {name: values[0] for name, values in parse_qs(address.query).items()}
            if address.path != f"/storage/v1/b/{BUCKET}/o":
                return super().do_GET()
            items, folders = self.storage.get_file_list(BUCKET, query.get("prefix"), query.get("delimiter"))
            start = int(query.get("pageToken", 0))
            stop = start + int(query.get("maxResults", 1000))
            page = {"items": items[start:stop], "prefixes": folders[start:stop]}
            if stop < max(len(items), len(folders)):
                page["nextPageToken"] = str(stop)
            body = json.dumps(page).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body)

        def end_headers(self):
            route, _, name = urlsplit(self.path).path.partition("/o/")
            if route == f"/download/storage/v1/b/{BUCKET}":
                self.send_header("x-goog-generation", self.generation(unquote(name)))
            super().end_headers()

    storage = Storage(use_memory_fs=True)
    for bucket in (BUCKET, STOCK_BUCKET):
        create_bucket(bucket, storage)
    HTTPServer.request_queue_size = 256
    HTTPServer(("127.0.0.1", port), partial(WithGenerations, storage)).serve_forever()


def serve_ftp(port, lacks=()):
    """Serves the current folder."""
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.servers import FTPServer

    class Handler(FTPHandler):
        authorizer, auth_failed_timeout = DummyAuthorizer(), 0.001
        proto_cmds = {name: command for name, command in FTPHandler.proto_cmds.items() if name not in lacks}  # noqa: RUF012

    Handler.authorizer.add_user(KEY, SECRET, ".", perm="elradfmw")
    Handler.authorizer.add_anonymous(".", perm="el")
    FTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    old_ftp = partial(serve_ftp, lacks=("MLSD", "MLST"))
    {"s3": serve_s3, "google": serve_google, "ftp": serve_ftp, "old_ftp": old_ftp}[sys.argv[1]](int(sys.argv[2]))
