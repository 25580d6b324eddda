"""A storage that behaves as S3 does, through which a test sees, fails or delays each operation."""

import hashlib
import threading

from chunkstore.storage.base import Blob, Expect, Stat, Storage, check_expectation, parts_of


class Bucket(Storage):
    """A view of the dict `objects`. Equal bytes have equal versions, and files are deleted one at a time.

    Operations are numbered from 0, and run one at a time. `before(number, kind, key)` runs ahead of each, and
    `after` likewise once a put has landed. To every view, another's lease has already expired.
    """

    def __init__(self, objects, before=None, after=None):
        self.objects, self.before, self.after = objects, before, after
        self.seen = []
        self._turn = threading.RLock()

    def url(self, key=""):
        return f"bucket://data/{key}".rstrip("/")

    def get(self, key, start=0, stop=None, *, version=None):
        with self._turn:
            self._begin("get", key)
            current, size = self._stat(key)
            check_expectation(key, version or Expect.ANYTHING, current)
            return Blob(self.objects[key][start:stop], current, size)

    def stat(self, key):
        with self._turn:
            self._begin("stat", key)
            return self._stat(key)

    def put(self, key, data, *, expect=Expect.ANYTHING):
        with self._turn:
            number = self._begin("put", key)
            check_expectation(key, expect, self._stat(key).version if key in self.objects else None)
            self.objects[key] = b"".join(parts_of(data))
            version = self._stat(key).version
            if self.after:
                self.after(number, "put", key)
            return version

    def list(self, folder=""):
        with self._turn:
            self._begin("list", folder)
            return iter(sorted(key for key in self.objects if not folder or key.startswith(f"{folder}/")))

    def delete(self, keys):
        for key in keys:
            with self._turn:
                self._begin("delete", key)
                self.objects.pop(key, None)

    def is_held(self, key):
        return False

    def _begin(self, kind, key):
        number = len(self.seen)
        self.seen.append((kind, key))
        if self.before:
            self.before(number, kind, key)
        return number

    def _stat(self, key):
        if key not in self.objects:
            raise FileNotFoundError(key)
        return Stat(hashlib.sha256(self.objects[key]).hexdigest(), len(self.objects[key]))
