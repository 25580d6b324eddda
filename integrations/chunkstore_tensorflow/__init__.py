"""chunkstore for TensorFlow."""

from chunkstore_tensorflow.avro import AvroRecordDataset, VarLenFeatureWithRank, make_avro_record_dataset, parse_avro

__all__ = [
    "AvroRecordDataset",
    "VarLenFeatureWithRank",
    "make_avro_record_dataset",
    "parse_avro",
]
