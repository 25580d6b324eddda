"""Avro files in tf.data, with the names and behaviour of tensorflow-io."""

from chunkstore_tensorflow.avro.datasets import AvroRecordDataset, make_avro_record_dataset
from chunkstore_tensorflow.avro.features import VarLenFeatureWithRank
from chunkstore_tensorflow.avro.parse import parse_avro

__all__ = ["AvroRecordDataset", "VarLenFeatureWithRank", "make_avro_record_dataset", "parse_avro"]
