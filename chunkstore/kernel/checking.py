"""Check and decode: from stored chunks to the addresses of their values."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from chunkstore.kernel import choice
from chunkstore.kernel.memory import Ints, Values
from chunkstore.kernel.reference import SOUND

CHECKSUM_BYTES = 4


class Encoding(NamedTuple):
    """How chunks of `size` bytes are stored. `decompress` fills its second argument, or raises a ValueError."""

    size: int
    has_checksum: bool
    decompress: Callable[[Values, Values], None] | None = None


def check_and_decode(
    data: Values, spans: Ints, encoding: Encoding, into: Sequence[Values] = (), *, is_checked: bool = False
) -> None:
    """Check the chunks at those (offset, length) of `data`, and decompress each into its bytes in `into`, if given.

    Damage is a ValueError. Afterwards the values of an uncompressed chunk may be read at its offset. `is_checked`
    says that these bytes have passed their checksums before.
    """
    size, has_checksum, decompress = encoding
    stored_size = -1 if decompress else size + has_checksum * CHECKSUM_BYTES
    spans = np.ascontiguousarray(spans, np.int64)
    if (wrong := choice.kernel.check(data, spans, stored_size, has_checksum and not is_checked)) != SOUND:
        offset, length = spans[wrong].tolist()
        if offset < 0 or not 0 <= length <= len(data) - offset:
            raise ValueError("it is cut short: its index points past its end")
        if stored_size not in (-1, length):
            raise ValueError(f"a chunk does not have the {size} bytes that it should")
        raise ValueError("a chunk fails its checksum")
    if decompress and into:
        for (offset, length), out in zip(spans.tolist(), into, strict=True):
            decompress(data[offset : offset + length], out)
