import pytest

from tests.torch import data


@pytest.fixture(autouse=True)
def _one_process_job(monkeypatch):
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def ds(tmp_path_factory):
    return data.write(tmp_path_factory.mktemp("torch") / "rows")


@pytest.fixture(scope="session")
def varied(tmp_path_factory):
    return data.write_varied(tmp_path_factory.mktemp("torch") / "varied")
