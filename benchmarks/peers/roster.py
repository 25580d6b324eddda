"""Who is measured, and what is known of each without importing it."""

import os
from dataclasses import dataclass

CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Peer:
    name: str
    module: str  # in benchmarks.peers.readers
    package: str
    how: str
    reads_s3: bool = False
    files_of: str | None = None  # the peer, earlier in the roster, whose files this one reads
    most_rows: int | None = None  # for writers that take one row at a time
    streams: bool = False  # it reads whole files, so it waits little for the disk
    workers: tuple[int, ...] = (0, CORES)
    s3_workers: int = CORES

    @property
    def writer(self) -> str:
        return self.files_of or self.name


MEMORY_MAP = Peer("NumPy memory map", "memory_map", "numpy", "`take` of random rows from .npy files.")
CHUNKSTORE = Peer(
    "chunkstore",
    "ours",
    "chunkstore",
    "`to_pytorch(batch_size=..., shuffle=True)`, with default settings and no workers.",
    reads_s3=True,
    workers=(0,),
    s3_workers=0,
)
ZARR = Peer(
    "zarr",
    "zarr_python",
    "zarr",
    "Random rows of chunkstore's files, by `oindex` or by 64 reads at a time. S3 is through obstore.",
    reads_s3=True,
    files_of="chunkstore",
)
PEERS = (
    MEMORY_MAP,
    CHUNKSTORE,
    ZARR,
    Peer(
        "TensorStore",
        "tensor_store",
        "tensorstore",
        "Random rows of chunkstore's files, with a 256 MiB cache that is never revalidated. Workers are threads.",
        reads_s3=True,
        files_of="chunkstore",
    ),
    Peer("h5py", "hdf5", "h5py", "Random rows of contiguous datasets, one at a time, with no sieve buffer."),
    Peer(
        "Hugging Face datasets",
        "hugging_face",
        "datasets",
        "Random rows of memory-mapped Arrow files, one lookup a batch, in the Arrow format.",
    ),
    Peer(
        "Lance",
        "lance_rows",
        "pylance",
        "`take` of random rows, stored in the full-zip encoding. Workers are threads.",
        reads_s3=True,
    ),
    Peer(
        "Lance, fixed batches",
        "lance_batches",
        "pylance",
        "`ShardedBatchSampler(randomize=True)`, which shuffles the order of batches but not their rows.",
        reads_s3=True,
        files_of="Lance",
        workers=(0,),
        s3_workers=0,
    ),
    Peer(
        "TFRecord with tf.data",
        "tfrecord",
        "tensorflow-cpu",
        "The TensorFlow suite's pipeline, which ends in TensorFlow's own tensors. Workers are threads.",
        streams=True,
        most_rows=350_000,
    ),
    Peer(
        "litData",
        "lit_data",
        "litdata",
        "`StreamingDataset(shuffle=True)` and `StreamingDataLoader`, on 64 MB chunks, with `batch_decode` tuned. "
        "No workers on S3, where a chunk that two of them share is read whole for each row.",
        s3_workers=0,
        reads_s3=True,
        streams=True,
        most_rows=120_000,
    ),
    Peer(
        "MosaicML streaming",
        "mosaic",
        "mosaicml-streaming",
        "`StreamingDataset(shuffle=True)`, on 64 MiB shards of arrays with a fixed shape. It runs on a newer NumPy "
        "than it pins, and without the torchvision and transformers that it imports for other uses.",
        reads_s3=True,
        streams=True,
        most_rows=120_000,
    ),
    Peer(
        "WebDataset",
        "web_dataset",
        "webdataset",
        "64 shuffled tar files of raw bytes and a shuffle buffer, batched in the workers; S3 through signed URLs.",
        reads_s3=True,
        streams=True,
        most_rows=20_000,
    ),
)
