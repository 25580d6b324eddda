"""A dataset of several shards and windows that is still small, and what is needed to read it back."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

import chunkstore as cs

ROWS = 2048
#: 64 blocks of 128 KiB, in 16 windows.
BUFFER = "1100KiB"
WIDTH = 4096


def columns(seed=0):
    return {"x": np.random.default_rng(seed).integers(0, 256, (ROWS, WIDTH), np.uint8), "id": np.arange(ROWS)}


def write(url, seed=0, compress=None, **options):
    field = cs.Field((WIDTH,), "uint8", chunks=(32, WIDTH), shards=(512, WIDTH), compress=compress)
    cs.from_arrays(url, columns(seed), fields={"x": field}, **options)


def epoch(rows, number=0, **options):
    loader = rows.loader(64, **{"shuffle": True, "buffer": BUFFER} | options)
    loader.set_epoch(number)
    batches = list(loader)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def check(found, seed=0):
    """Every row is there once, with its own values."""
    np.testing.assert_array_equal(np.sort(found["id"]), np.arange(ROWS))
    np.testing.assert_array_equal(found["x"], columns(seed)["x"][found["id"]])


def chunk_requests(proxy):
    """The gets since the last call that were for chunks: not for metadata, an index or a version."""
    gets = [request for request in proxy.take() if request.method == "GET" and "/c/" in request.path]
    return [request for request in gets if not request.range.startswith(("bytes=-", "bytes=0-0"))]


def span_of(request):
    """The start and stop of the range that was asked for."""
    start, last = map(int, request.range.removeprefix("bytes=").split("-"))
    return start, last + 1


def asked_twice(requests):
    """The ranges of these requests that overlap an earlier one of their object."""
    spans = defaultdict(list)
    for request in requests:
        spans[request.path].append(span_of(request))
    return [(path, b) for path, found in spans.items() for a, b in pairwise(sorted(found)) if b[0] < a[1]]


def stored_bytes(storage):
    return sum(storage.stat(key).size for key in storage.list())
