import pytest

from tests.durability.conftest import tiny_shards  # noqa: F401


@pytest.fixture(scope="module")
def client():
    """Two worker processes, on loopback and with no dashboard. Each is started again if it is killed."""
    distributed = pytest.importorskip("distributed")
    where = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **where) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
