"""Readers of record files, Avro and TFRecord, over an open binary file.

Each takes the file and the name by which errors call it. They read forwards only and leave the file open. A file
that is cut short or damaged raises CorruptionError with the record's number; one of another kind, FormatError.
"""

from chunkstore.importers.recordio.avro import AvroFile
from chunkstore.importers.recordio.avro_schemas import load_schema
from chunkstore.importers.recordio.detect import detect_format
from chunkstore.importers.recordio.examples import Example, read_examples
from chunkstore.importers.recordio.tfrecord import read_payloads

__all__ = [
    "AvroFile",
    "Example",
    "detect_format",
    "load_schema",
    "read_examples",
    "read_payloads",
]
