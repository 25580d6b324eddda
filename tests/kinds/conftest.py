import pytest

from tests.kinds.nullable import make


@pytest.fixture(scope="session")
def holes(tmp_path_factory):
    """Every kind with nulls. Tests must not write to it."""
    return make(tmp_path_factory.mktemp("holes") / "holes")
