"""Each test here is one way in which data tools fail, crossed with other features, at sizes that TEST_SCALE sets."""

import shutil
import warnings

import pytest

import chunkstore as cs
from chunkstore.tables import design
from tests.crossed import model, typed
from tests.crossed.places import Bucket, files_in, zipped
from tests.crossed.scale import SCALE

SHARD_BYTES = 256 << 10


@pytest.fixture(autouse=True)
def _small_shards_and_one_process(monkeypatch):
    monkeypatch.setattr(design, "SHARD_BYTES", SHARD_BYTES)
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    warnings.filterwarnings("ignore", "Each small write rewrites|This loader repeats the order", cs.ChunkstoreWarning)


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """The folder of a dataset of the model's rows, which no test changes."""
    folder = tmp_path_factory.mktemp("crossed") / "rows"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(design, "SHARD_BYTES", SHARD_BYTES)
        model.write(folder, range(model.ROWS))
    return folder


@pytest.fixture
def bucket(s3_endpoint, s3_url):
    return Bucket(s3_endpoint, s3_url)


@pytest.fixture
def publish(request, tmp_path):
    """Copy a file or a folder to "local", "http", "s3", "zip", "zip on http" or "zip on s3", and return its URL."""

    def publish(path, place):
        name = path.name
        if place.startswith("zip"):
            return publish(zipped(path, path.with_name(f"{name}.zip")), place.partition(" on ")[2] or "local")
        if place == "s3":
            bucket = request.getfixturevalue("bucket")
            inside = {f"{name}/{key}": file for key, file in files_in(path).items()}
            bucket.upload(inside if path.is_dir() else {name: path})
            return f"{bucket.url}/{name}"
        if path.parent != tmp_path:
            (shutil.copytree if path.is_dir() else shutil.copy)(path, tmp_path / name)
        return f"{request.getfixturevalue('http_url') if place == 'http' else tmp_path}/{name}"

    return publish


@pytest.fixture
def target(request, tmp_path, place):
    """Where to write a new dataset, for a test whose `place` is "local" or "s3"."""
    return f"{request.getfixturevalue('s3_url') if place == 's3' else tmp_path}/new"


@pytest.fixture
def on_s3(stored, publish):
    return publish(stored, "s3")


@pytest.fixture(scope="session")
def of_each_type(tmp_path_factory):
    return typed.write(tmp_path_factory.mktemp("typed"), 10 * SCALE)
