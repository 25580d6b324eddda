"""Comparing rows of any kind, counting reads, and making images."""

import io

import numpy as np
from PIL import Image

import chunkstore as cs


def assert_same(found, expected):
    """One row, or a dict of them, equal in kind, type, shape and value. A Sparse is compared with a dense array."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for name, value in expected.items():
            assert_same(found[name], value)
    elif isinstance(expected, str | bytes):
        assert type(found) is type(expected)
        assert found == expected
    else:
        np.testing.assert_array_equal(dense(found), dense(expected), strict=True)


def assert_same_rows(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert_same(one, other)


def dense(value):
    return value.to_dense() if isinstance(value, cs.Sparse) else value


def rows_in(batches):
    return [dict(zip(batch, row, strict=True)) for batch in batches for row in zip(*batch.values(), strict=True)]


class Counted(cs.LocalStorage):
    """Read by ranges, as remote storage is. `reads` has the key and the size of each read from a shard."""

    def __init__(self, root):
        super().__init__(root, mmap=False)
        self.reads = []

    def get(self, key, *arguments, **options):
        blob = super().get(key, *arguments, **options)
        if "/c/" in key:
            self.reads.append((key, len(blob.data)))
        return blob

    def taken(self, folder=""):
        """The number of reads under `folder` and their bytes, since the last call."""
        sizes = [size for key, size in self.reads if key.startswith(folder)]
        self.reads.clear()
        return len(sizes), sum(sizes)


def counted(path):
    storage = Counted(path)
    return cs.Dataset("", storage, "r"), storage


def picture(height, width, seed=0):
    """Smooth colours, different for each seed and under each flip, which JPEG and resizing change little."""
    corners = np.random.default_rng(seed).integers(256, size=(3, 3, 3), dtype=np.uint8)
    return np.array(Image.fromarray(corners).resize((width, height), Image.Resampling.BILINEAR))


def encoded(pixels, format="JPEG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, format, **options)
    return file.getvalue()


def by_pillow(data, mode="RGB"):
    return np.array(Image.open(io.BytesIO(data)).convert(mode))


def difference(one, other):
    assert one.shape == other.shape
    return np.abs(one.astype(int) - other).mean()
