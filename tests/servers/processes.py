"""Real servers on loopback, each in a process of its own. Every function yields the server's address."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MINIO = ROOT / ".tools/minio/bin/minio"
AZURITE = ROOT / ".tools/azurite/node_modules/.bin/azurite-blob"

BUCKET = "bucket"
KEY, SECRET = "test-key", "test-secret-value"
AZURE_ACCOUNT, AZURE_KEY = "account", "dGVzdC1zZWNyZXQtdmFsdWU="


def s3_options(endpoint):
    return {"endpoint_url": endpoint, "key": KEY, "secret": SECRET, "region": "us-east-1"}


def google_options(endpoint):
    return {"endpoint_url": endpoint, "token": "anon"}


def azure_options(endpoint):
    login = f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY}"
    return {"connection_string": f"{login};BlobEndpoint={endpoint}/{AZURE_ACCOUNT}"}


def s3_client(endpoint, **config):
    import boto3
    from botocore.config import Config

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    return boto3.Session(region_name="us-east-1").client("s3", endpoint_url=endpoint, config=Config(**config), **keys)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def moto():
    with _serving(lambda port, _: [sys.executable, "-m", "tests.servers.emulators", "s3", port]) as endpoint:
        s3_client(endpoint).create_bucket(Bucket=BUCKET)
        yield endpoint


@contextmanager
def minio():
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}

    def command(port, folder):
        return [MINIO, "server", "--quiet", "--certs-dir", f"{folder}/certs", "--address", f"127.0.0.1:{port}", "data"]

    with _serving(command, settings) as endpoint:
        s3_client(endpoint, retries={"max_attempts": 10}).create_bucket(Bucket=BUCKET)  # 503 until it is ready
        yield endpoint


@contextmanager
def google():
    with _serving(lambda port, _: [sys.executable, "-m", "tests.servers.emulators", "google", port]) as endpoint:
        yield endpoint


@contextmanager
def ftp(kind):
    """Anonymous users may list its files, but not read them."""
    with _serving(lambda port, _: [sys.executable, "-m", "tests.servers.emulators", kind, port]) as endpoint:
        yield endpoint.replace("http://", f"ftp://{KEY}:{SECRET}@")


@contextmanager
def azurite():
    from azure.storage.blob import ContainerClient

    flags = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    accounts = {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    with _serving(
        lambda port, _: [AZURITE, "--blobHost", "127.0.0.1", "--blobPort", port, *flags], accounts
    ) as endpoint:
        with ContainerClient.from_connection_string(azure_options(endpoint)["connection_string"], BUCKET) as container:
            container.create_container()
        yield endpoint


@contextmanager
def _serving(command, settings=None):
    port = free_port()
    environment = os.environ | {"PYTHONPATH": str(ROOT), "AWS_EC2_METADATA_DISABLED": "true"} | (settings or {})
    with tempfile.TemporaryDirectory(prefix="chunkstore-server-") as folder, open(f"{folder}/log", "w") as log:
        arguments = command(str(port), folder)
        process = subprocess.Popen(
            arguments, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT
        )
        try:
            deadline = time.monotonic() + 120
            while not _listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{arguments} did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
            process.wait()


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
