import os
import subprocess
import sys

import pytest

from chunkstore.kernel.choice import kernel_named


def test_the_environment_can_force_numpy():
    script = "from chunkstore.kernel.choice import kernel; print(kernel.name)"
    found = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"CHUNKSTORE_KERNEL": "numpy"})
    assert found.split() == [b"numpy"]


def test_numpy_stands_in_for_a_kernel_that_was_not_built_unless_that_one_is_asked_for(monkeypatch):
    monkeypatch.setitem(sys.modules, "chunkstore.kernel.native", None)
    assert kernel_named("").name == "numpy"
    with pytest.raises(ImportError, match="C compiler"):
        kernel_named("native")


def test_an_unknown_kernel_is_refused():
    with pytest.raises(ValueError, match=r"CHUNKSTORE_KERNEL is 'rust'.*\"numpy\""):
        kernel_named("rust")
