import numpy as np
import pytest

from chunkstore.arrays import mapped_rows
from chunkstore.arrays.mapped_rows import MappedRows


@pytest.mark.parametrize(("piece_bytes", "long_row"), [(5000, 1 << 20), (2 << 20, 1 << 20), (5000, 16)])
@pytest.mark.parametrize("width", [3, 700])
def test_rows_reach_the_callers_memory_in_pieces_of_any_size(width, piece_bytes, long_row, monkeypatch):
    monkeypatch.setattr(mapped_rows, "_PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(mapped_rows, "_LONG_ROW", long_row)
    rng = np.random.default_rng(0)
    owners = [rng.integers(0, 256, 50_000, "uint8") for _ in range(3)]
    places = [(owners[at % 3], int(rng.integers(40_000))) for at in range(500)]
    addresses = np.array([owner.ctypes.data + offset for owner, offset in places])
    expected = np.stack([owner[offset : offset + 4 * width].view("int32") for owner, offset in places])
    picks, out = rng.integers(500, size=333), np.zeros((333, width), "int32")
    assert MappedRows(addresses, owners, (width,), out.dtype)(picks, lambda *_: out) is out
    np.testing.assert_array_equal(out, expected[picks])
