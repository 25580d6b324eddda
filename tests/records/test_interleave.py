import functools
import itertools
import os
import threading

import numpy as np
import pytest

from chunkstore import records
from chunkstore.errors import CorruptionError
from chunkstore.records import AUTOTUNE
from chunkstore.storage.memory import MemoryStorage
from tests.records.files import interleaved_by_tensorflow, numbered_files


def places(files, **options):
    return [(record["file"], record["n"]) for record in records.read(files, **options)]


def reader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("chunkstore-records")]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("reads", "calls"), [(None, None), (2, None), (3, 2), (4, AUTOTUNE), (20, 20), (AUTOTUNE, None), (AUTOTUNE, 1)]
)
def test_the_order_is_that_of_tf_data(tmp_path, seed, reads, calls):
    lengths = np.random.default_rng(seed).choice([0, 0, 1, 2, 3, 4, 6, 12], 9).tolist()
    got = places(
        numbered_files(tmp_path, lengths), num_parallel_reads=reads, num_parallel_calls=calls, block_length=seed + 1
    )
    assert got == interleaved_by_tensorflow(lengths, reads or 1, seed + 1, calls)


@pytest.mark.parametrize("calls", [None, 1, 3])
def test_without_determinism_every_record_still_comes_once_and_in_its_files_order(tmp_path, calls):
    lengths = [30, 0, 7, 50, 1]
    options = {"num_parallel_reads": 3, "num_parallel_calls": calls, "block_length": 2, "deterministic": False}
    got = places(numbered_files(tmp_path, lengths), **options)
    assert sorted(got, key=lambda place: place[0]) == [
        (f, n) for f, length in enumerate(lengths) for n in range(length)
    ]


def test_without_determinism_a_stalled_file_is_overtaken(tmp_path):
    released = threading.Event()

    class Stalling(MemoryStorage):
        def get(self, key, *args, **options):
            assert key != "part-00.avro" or released.wait(60)
            return super().get(key, *args, **options)

    storage = Stalling()
    for path in numbered_files(tmp_path, [5, 10, 10]):
        storage.put(path.name, path.read_bytes())
    reader = records.read(storage, num_parallel_reads=2, num_parallel_calls=2, deterministic=False)
    early = [record["file"] for record in itertools.islice(reader, 20)]
    released.set()
    assert early == [1] * 10 + [2] * 10
    assert [record["file"] for record in reader] == [0] * 5


@pytest.mark.parametrize(
    "options",
    [
        *({"num_parallel_reads": 4, "num_parallel_calls": calls} for calls in [0, -2, 5, 1.5, "2", True]),
        *({"num_parallel_calls": calls} for calls in [1, AUTOTUNE]),
        *({"num_parallel_reads": reads} for reads in [0, -2, 2.0]),
        *({"block_length": length} for length in [0, -1, None]),
        {"buffer_size": -1},
    ],
)
def test_a_bad_option_is_a_value_error_at_the_call(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        records.read("absent", **options)


def test_text_is_not_taken_for_a_flag():
    with pytest.raises(TypeError, match="deterministic"):
        records.read("absent", deterministic="no")


def test_a_missing_file_is_an_error_at_the_call(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        records.read([*numbered_files(tmp_path, [1]), tmp_path / "absent"])


def test_a_glob_is_read_in_sorted_order_with_any_buffer(tmp_path):
    numbered_files(tmp_path, [2, 1])
    for size in [0, 1, "1MiB"]:
        assert places(str(tmp_path / "part-*"), buffer_size=size) == [(0, 0), (0, 1), (1, 0)]


@pytest.mark.parametrize("ending", ["close", "drop", "error"])
def test_no_thread_or_file_outlives_the_reader(tmp_path, ending):
    paths = numbered_files(tmp_path, [40] * 6)
    paths[1].write_bytes(paths[1].read_bytes()[:-3])
    open_files = functools.partial(os.listdir, "/dev/fd")
    before = set(open_files())
    reader = records.read(paths, num_parallel_reads=3, num_parallel_calls=3)
    list(itertools.islice(reader, 3))
    assert reader_threads()
    assert len(open_files()) <= len(before) + 3
    if ending == "close":
        reader.close()
    elif ending == "drop":
        del reader
    else:
        with pytest.raises(CorruptionError, match=r"part-01\.avro"):
            list(reader)
    assert not reader_threads()
    assert len(open_files()) <= len(before)
