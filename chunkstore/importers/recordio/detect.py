"""Which kind of record file this is."""

from typing import IO, Literal

from chunkstore.importers.recordio.avro_container import MAGIC
from chunkstore.importers.recordio.streams import read_up_to
from chunkstore.importers.recordio.tfrecord import starts_tfrecord


def detect_format(file: IO[bytes]) -> Literal["avro", "tfrecord"] | None:
    """Tell a seekable file's kind from its first bytes, and rewind it. An empty file is a TFRecord with no records."""
    is_avro = read_up_to(file, len(MAGIC)) == MAGIC
    file.seek(0)
    if is_avro:
        return "avro"
    is_tfrecord = starts_tfrecord(file)
    file.seek(0)
    return "tfrecord" if is_tfrecord else None
