"""TEST_SCALE, which multiplies the sizes in this folder."""

import os

import pytest

SCALE = int(os.environ.get("TEST_SCALE", "1"))

_REASON = "this is slow or imports a framework: set TEST_SCALE above 1"

heavy = pytest.mark.skipif(SCALE == 1, reason=_REASON)


def skip_module_unless_scaled():
    if SCALE == 1:
        pytest.skip(_REASON, allow_module_level=True)


def if_scaled(*values):
    """A case of `parametrize` that is `heavy`."""
    return pytest.param(*values, marks=heavy)
