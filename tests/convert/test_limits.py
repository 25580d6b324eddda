import numpy as np
import pytest

from chunkstore import FormatError


def test_the_limit_on_columns_counts_those_that_are_kept_and_can_be_raised(tmp_path, convert):
    np.savez(path := tmp_path / "a.npz", **{name: np.arange(2) for name in "abc"})
    with pytest.raises(FormatError, match=r"over 2 columns.*select.*max_columns \(--max-columns\)"):
        convert(path, max_columns=2)
    assert convert(path, max_columns=2, select=["a", "c"]).names == ["a", "c"]
    assert convert(path, max_columns=3).names == ["a", "b", "c"]


@pytest.mark.parametrize(
    "option", [{"max_columns": 0}, {"max_record_bytes": "much"}, {"max_row_bytes": -1}, {"max_depth": 10**6}]
)
def test_a_bad_limit_is_named(convert, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        convert("absent.csv", **option)
