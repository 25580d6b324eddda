"""Values that NumPy itself would wrap, round or cut on their way to a component's type."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import chunkstore as cs
from chunkstore.arrays.dtypes import cast_exactly, storable_dtype
from chunkstore.errors import ChunkstoreWarning

FAR, NEAR = np.datetime64("9999-12-31", "s"), np.datetime64(10**9, "ns")


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("float64", [2**53 + 1, 0.5]),
        ("float64", [[2**64 + 1]]),
        ("complex128", [2**53 + 1, 1j]),
        ("float64", [2**70, 1j]),
        ("float64", [Decimal("1e400")]),
        ("complex64", [complex(1e300, np.inf)]),
        ("complex64", [complex(np.nan, 1e300)]),
        ("M8[ns]", [FAR, NEAR]),
        ("M8[ns]", ["9999-12-31", "2020-01-01T00:00:00.000000001"]),
        ("M8[ns]", ["9999-12-31T00:00:00.000000001"]),
        ("M8[ns]", np.array([2**63], "uint64")),
        ("M8[us]", [pd.Timestamp("2020-01-01 00:00:00.000000001")]),
        ("m8[us]", [datetime.timedelta(days=999_999_999)]),
        ("m8[ns]", [np.timedelta64(10**6, "D"), np.timedelta64(1, "ns")]),
    ],
)
def test_a_value_that_would_change_is_refused(dtype, values):
    with pytest.raises(ValueError, match="the test"):
        cast_exactly(values, np.dtype(dtype), "the test")


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("M8[s]", [FAR, NEAR], ["9999-12-31", 1]),
        ("M8[s]", [np.array([FAR]), np.array([NEAR])], [["9999-12-31"], [1]]),
        ("M8[s]", [datetime.datetime(9999, 12, 31), NEAR, None], ["9999-12-31", 1, "NaT"]),
        ("M8[ns]", [pd.Timestamp(5), pd.Timestamp(-1)], [5, -1]),
        ("M8[ns]", pd.Series([pd.Timestamp(5, tz="UTC")]), [5]),
        ("M8[ns]", ["1969-12-31T23:59:59.999999999", "NaT"], [-1, "NaT"]),
        ("m8[ns]", [pd.Timedelta(-7), datetime.timedelta(seconds=-1.5)], [-7, -1_500_000_000]),
        ("float32", [1e30, 2**60, np.inf, np.nan, Decimal("0.1")], [1e30, 2**60, np.inf, np.nan, 0.1]),
        ("float64", [np.float32(1e30), 2**70], [np.float32(1e30), 2.0**70]),
        ("float16", [np.float16(60_000)], [60_000]),
        ("O", [b"ab\0\0"], [b"ab\0\0"]),
    ],
)
def test_a_value_that_fits_is_kept_whole(dtype, values, expected):
    np.testing.assert_array_equal(cast_exactly(values, np.dtype(dtype), "x"), np.array(expected, dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "tiny"),
    [("float16", 1e-9), ("float32", -1e-60), ("bfloat16", 1e-60), ("complex64", 1 + 1e-60j), ("f8", Decimal("1e-400"))],
)
def test_a_value_that_is_rounded_to_zero_is_named(dtype, tiny):
    ds = cs.create(cs.MemoryStorage(), {"loss": cs.Field((3,), dtype)})
    ds.append({"loss": [0, -0.0, 0.1]})
    with pytest.warns(ChunkstoreWarning, match=f"'loss' are too small for {storable_dtype(dtype)}"):
        ds.append({"loss": [1, 0, tiny]})


def test_the_nanoseconds_of_pandas_are_inferred():
    ds = cs.from_rows(cs.MemoryStorage(), [{"at": pd.Timestamp(5), "took": pd.Timedelta(7)}])
    assert ds[0] == {"at": np.datetime64(5, "ns"), "took": np.timedelta64(7, "ns")}
