from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.peers.readers import Batch, Data
from benchmarks.tensorflow import FILES, record_pipeline


def write(folder: Path, x: Any, label: Any) -> None:
    folder.mkdir()
    example = tf.train.Example()
    values, target = example.features.feature["x"].bytes_list.value, example.features.feature["label"].int64_list.value
    for number, rows in enumerate(np.array_split(range(len(x)), FILES)):
        with tf.io.TFRecordWriter(f"{folder}/{number}.tfrecord") as writer:
            for row in rows.tolist():
                values[:], target[:] = [x[row].tobytes()], [label[row]]
                writer.write(example.SerializeToString())


def read(data: Data, workers: int) -> Iterable[Batch]:
    return record_pipeline(data.workload, sorted(map(str, Path(data.url).iterdir())), workers or None)
