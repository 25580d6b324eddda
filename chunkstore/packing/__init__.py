"""Pack sequences of very unequal length into fixed shapes. docs/packing.md explains each function."""

from chunkstore.packing.config import Config
from chunkstore.packing.datasets import Datasets, build_datasets
from chunkstore.packing.dense import dense_batches
from chunkstore.packing.sequences import pack_sequences
from chunkstore.packing.transposing import transpose

__all__ = ["Config", "Datasets", "build_datasets", "dense_batches", "pack_sequences", "transpose"]
