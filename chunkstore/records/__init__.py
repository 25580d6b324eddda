"""Read many Avro or TFRecord files directly, without converting them."""

from chunkstore.records.interleave import AUTOTUNE
from chunkstore.records.reading import read

__all__ = ["AUTOTUNE", "read"]
