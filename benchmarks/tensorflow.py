"""TensorFlow.

The first figures are whole shuffled epochs of the three 1 GiB datasets, uncompressed, drawn by a Python loop. The
TFRecord pipeline interleaves 16 files of raw bytes, shuffles up to 10,000 records, batches, parses each batch at once
and prefetches. It interleaves with threads or without, whichever is faster in a trial.

The others follow TensorFlow's own `from_tensor_slices_benchmark.py`: graph mode, no default optimisations, and `skip`
to run through the elements in C++. Its data is in memory; ours is read from disk in each run, with `epochs=` doing the
repeating. An unshuffled dataset this small is read once in a pass, and repeated inside TensorFlow.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import chunkstore as cs
from benchmarks.harness import MIB, Figure, drain, median_seconds, per_second, seconds
from benchmarks.workloads import LARGE, SMALL, TABLE, Workload

GOALS = {SMALL: 1.5, LARGE: 1.5, TABLE: 5}
FILES = 16
EPOCHS = 100
SPARSE_ELEMENTS = 100_000


def write_records(workload: Workload, scratch: Path, folder: Path) -> list[str]:
    """The Examples of one label differ only in the bytes of `x`, so these are spliced into a pattern."""
    arrays = workload.arrays(scratch)
    marker = b"\xff" * arrays["x"][0].nbytes

    def pattern(label: int) -> list[bytes]:
        example = tf.train.Example()
        example.features.feature["x"].bytes_list.value.append(marker)
        example.features.feature["label"].int64_list.value.append(label)
        return example.SerializeToString().split(marker)

    patterns = {label: pattern(label) for label in np.unique(arrays["label"]).tolist()}
    paths = [str(folder / f"{workload.name}-{number}.tfrecord") for number in range(FILES)]
    for path, x, labels in zip(paths, *(np.array_split(array, FILES) for array in arrays.values()), strict=True):
        rows = np.asarray(x).reshape(len(x), -1).view(f"V{len(marker)}")[:, 0].tolist()
        with tf.io.TFRecordWriter(path) as writer:
            for row, label in zip(rows, labels.tolist(), strict=True):
                writer.write(row.join(patterns[label]))
    return paths


def record_pipeline(workload: Workload, paths: list[str], threads: int | None) -> Any:
    features = {"x": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def parse(records: Any) -> Any:
        batch = tf.io.parse_example(records, features)
        return batch | {"x": tf.reshape(tf.io.decode_raw(batch["x"], workload.dtype), (-1, *workload.row_shape))}

    def read(path: Any) -> Any:
        return tf.data.TFRecordDataset(path, buffer_size=MIB)

    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(FILES)
    records = files.interleave(read, FILES, num_parallel_calls=threads, deterministic=False if threads else None)
    batches = records.shuffle(min(10_000, workload.rows // 4)).batch(workload.batch_size)
    return batches.map(parse, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def against_records(workload: Workload, scratch: Path, folder: Path) -> Figure:
    paths = write_records(workload, scratch, folder)
    pipelines = [record_pipeline(workload, paths, threads) for threads in (None, tf.data.AUTOTUNE)]
    records = min(pipelines, key=lambda pipeline: seconds(lambda: drain(pipeline.take(200))))
    batches = workload.dataset(scratch).to_tensorflow(batch_size=workload.batch_size, shuffle=True)
    drain(batches)
    repeats = 1 if workload is TABLE else 3  # an epoch of its eight million records is long enough to be steady
    theirs, ours = median_seconds(lambda: drain(records), lambda: drain(batches), repeats=repeats)
    for path in paths:
        Path(path).unlink()
    detail = f"{per_second(workload.rows, ours)} against {per_second(workload.rows, theirs)}"
    return Figure(
        f"{workload.name}: `to_tensorflow` over TFRecord", theirs / ours, at_least=GOALS[workload], detail=detail
    )


def graph_run(make: Callable[[], Any], elements: int, stack: ExitStack) -> Callable[[], None]:
    """A function that starts a new iterator in a graph of its own, and runs it through that many elements."""
    with tf.Graph().as_default() as graph:
        options = tf.data.Options()
        options.experimental_optimization.apply_default_optimizations = False
        dataset = make().with_options(options).skip(elements - 1)
        iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
        last = tf.nest.flatten(iterator.get_next())[0].op
    session = tf.compat.v1.Session(graph=graph)
    stack.callback(session.close)

    def run_once() -> None:
        session.run(iterator.initializer)
        session.run(last)

    run_once()
    return run_once


def times_in_graph(
    theirs: Callable[[], Any], ours: Callable[[], Any], elements: int, repeats: int
) -> tuple[float, str]:
    """Our time over theirs, and both for one element."""
    with ExitStack() as stack:
        runs = [graph_run(make, elements, stack) for make in (ours, theirs)]
        times = median_seconds(*runs, repeats=repeats)
    return times[0] / times[1], " against ".join(f"{taken / elements * 1e6:.3g} µs" for taken in times)


def dense_slices(folder: Path) -> Iterator[Figure]:
    values, slices = np.random.default_rng(0).standard_normal(10_000), tf.data.Dataset.from_tensor_slices
    flat = cs.from_arrays(folder / "flat", {"x": values})
    square = cs.from_arrays(folder / "square", {"x": values.reshape(100, 100)})
    elements = 100 * EPOCHS

    ratio, detail = times_in_graph(
        lambda: slices(values).repeat(EPOCHS).batch(100),
        lambda: flat.to_tensorflow(batch_size=100, epochs=EPOCHS, as_tuple="x"),
        elements,
        repeats=5,
    )
    yield Figure(
        "10,000 float64 in batches of 100: rate over `from_tensor_slices`", 1 / ratio, at_least=5, detail=detail
    )

    def square_rows() -> Any:
        return slices(values.reshape(100, 100)).repeat(EPOCHS)

    ratio, detail = times_in_graph(square_rows, lambda: square.to_tensorflow(epochs=EPOCHS, as_tuple="x"), elements, 21)
    yield Figure("Rows of a 100x100 array: time over `from_tensor_slices`", ratio, at_most=1.5, detail=detail)
    ratio, detail = times_in_graph(square_rows, lambda: square.to_tensorflow(as_tuple="x").repeat(EPOCHS), elements, 21)
    yield Figure("The same with `.repeat()` in place of `epochs=`", ratio, detail=detail)

    ratio, detail = times_in_graph(
        lambda: slices(values).batch(100).cache().repeat(EPOCHS),
        lambda: flat.to_tensorflow(batch_size=100, as_tuple="x").cache().repeat(EPOCHS),
        elements,
        repeats=21,
    )
    yield Figure("Batch, cache and repeat: time over `from_tensor_slices`", ratio, at_most=1.5, detail=detail)


def sparse_slices(folder: Path, values: int, rows: int) -> tuple[float, str]:
    places = np.indices((rows, values)).reshape(2, -1).T
    entries = places, places[:, 1], (rows, 1000)
    stored = cs.from_arrays(folder / f"sparse-{values}-{rows}", {"x": cs.Sparse(*entries)})

    def theirs() -> Any:
        return (
            tf.data.Dataset.from_tensors(tf.SparseTensor(*entries))
            .repeat()
            .flat_map(tf.data.Dataset.from_tensor_slices)
        )

    ratio, detail = times_in_graph(theirs, lambda: stored.to_tensorflow(epochs=None, as_tuple="x"), SPARSE_ELEMENTS, 7)
    return ratio, f"worst with {rows:,} rows: {detail}"


def sparse_figures(folder: Path) -> Iterator[Figure]:
    for values in (0, 1, 5, 10, 100):
        ratio, detail = max(sparse_slices(folder, values, rows) for rows in (32, 64, 128, 1024))
        what = f"Sparse rows of {values} values, 32 to 1,024 rows: time over `from_tensor_slices`"
        yield Figure(what, ratio, at_most=1.5, detail=detail)


def run(scratch: Path) -> Iterator[Figure]:
    folder = scratch / "tensorflow"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield from (against_records(workload, scratch, folder) for workload in GOALS)
        yield from dense_slices(folder)
        yield from sparse_figures(folder)
    finally:
        shutil.rmtree(folder)
