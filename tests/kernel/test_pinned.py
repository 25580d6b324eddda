import json
from pathlib import Path

import pytest

from tests.kernel.pinned import DATA, STORED, digests, stored

SLOW = pytest.mark.slow
RELEASED = json.loads(Path(__file__).with_name("digests.json").read_text())


@pytest.mark.parametrize(("compress", "mmap"), [*STORED[:2], *(pytest.param(*one, marks=SLOW) for one in STORED[2:])])
@pytest.mark.parametrize("name", DATA)
def test_every_read_gives_the_batches_of_the_first_release(kernel, name, compress, mmap, tmp_path):
    assert digests(stored(tmp_path, name, compress, mmap), name) == RELEASED[name]
