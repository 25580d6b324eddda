"""Files that may be compressed as a whole, with gzip, bzip2, xz or Zstandard."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from chunkstore.importers.files import File, blamed_on
from chunkstore.support.extras import require

#: What a damaged stream raises. An OSError that has an `errno` is the system's instead.
DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError)


@contextmanager
def decompressed(file: File, what: str, buffer_size: int | None = None) -> Iterator[Any]:
    """Yield a stream of the file's content. Damage is a FormatError, which says that it was read as `what`."""
    with blamed_on(file, what, *DECOMPRESSION_ERRORS), file.open(buffer_size) as raw:
        head = raw.read(10)
        raw.seek(0)
        stream: Any = raw
        if head.startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=raw)
        elif re.match(rb"BZh\d1AY&SY", head):
            stream = bz2.BZ2File(raw)
        elif head.startswith(b"\xfd7zXZ"):
            stream = lzma.LZMAFile(raw)  # noqa: SIM115
        elif head.startswith(b"\x28\xb5\x2f\xfd"):
            stream = io.BufferedReader(require("pyarrow", "tables").CompressedInputStream(raw, "zstd"))
        with stream:
            yield stream
