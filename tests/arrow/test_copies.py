"""Nested values keep every digit when they are copied from one dataset to another."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import chunkstore as cs

MOMENT = pa.struct({"time": pa.time64("ns"), "day": pa.date32()})
TABLE = pa.table(
    {
        "json": pa.array(["[1e999]", None, "12345678901234567890.123"], pa.json_()),
        "moment": pa.array([{"time": 5001, "day": 0}, {"time": 1, "day": 2**31 - 1}, None], MOMENT),
    }
)


def saved(ds, url):
    return ds.take([0, 1, 2]).save(url, compress="zstd")


def saved_on_an_executor(ds, url):
    with ThreadPoolExecutor(1) as pool:
        return ds.save(url, executor=pool)


def extended(ds, url):
    copy = ds.take(1).save(url)
    copy.extend(ds.take([1, 2]))
    return copy


def added(ds, url):
    copy = ds.select("json").save(url)
    copy.add("moment", ds["moment"])
    return copy


@pytest.mark.parametrize("copied", [saved, saved_on_an_executor, extended, added])
def test_a_copy_holds_what_python_values_cannot(tmp_path, copied):
    ds = cs.from_arrow(tmp_path / "ds", TABLE)
    assert copied(ds, tmp_path / "copy").to_arrow().read_all().equals(TABLE)


def test_values_bound_for_another_type_are_converted(tmp_path):
    ds = cs.from_arrow(tmp_path / "ds", pa.table({"v": [{"data": b"a"}]}))
    other = cs.from_arrow(tmp_path / "other", pa.table({"v": [{"data": b"b", "n": 1}]}))
    other.extend(ds)
    assert other["v", 1] == {"data": b"a", "n": None}
