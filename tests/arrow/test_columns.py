"""A pyarrow array or a Polars Series as one column of a write."""

import polars as pl
import pyarrow as pa
import pytest

import chunkstore as cs


@pytest.mark.parametrize("column_of", [pa.array, lambda values: pa.chunked_array([values]), pl.Series])
@pytest.mark.parametrize(("dtype", "value"), [("float64", 1.5), ("int64", 2**60 + 1)])
def test_their_nulls_stay_nulls(tmp_path, column_of, dtype, value):
    ds = cs.create(tmp_path / "ds", {"v": cs.Field((), dtype, nullable=True)})
    ds.extend({"v": column_of([None, value, None, value])})
    ds["v", 2:] = column_of([value, None])
    assert ds["v", :].tolist() == [None, value, value, None]
