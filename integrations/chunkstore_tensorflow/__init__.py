"""chunkstore for TensorFlow."""

from chunkstore.support.extras import require

require("tensorflow", "tensorflow")

from chunkstore_tensorflow.avro import AvroRecordDataset, VarLenFeatureWithRank, make_avro_record_dataset, parse_avro
from chunkstore_tensorflow.dataset import LoaderDataset, to_tensorflow

__all__ = [
    "AvroRecordDataset",
    "LoaderDataset",
    "VarLenFeatureWithRank",
    "make_avro_record_dataset",
    "parse_avro",
    "to_tensorflow",
]
