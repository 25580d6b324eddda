"""Logins to Google and Azure, and where they are sent."""

import json

import pytest

import chunkstore as cs
from chunkstore.storage.urls import storage_at
from tests.servers import processes
from tests.servers.web import answering


def google_with(server, **options):
    from google.oauth2.credentials import Credentials

    token = Credentials(None, refresh_token="r", client_id="i", client_secret="s", token_uri=f"{server.url}/token")
    return storage_at("gs://bucket/set", {"endpoint_url": server.url, "token": token} | options)


def test_a_google_token_is_renewed_once_for_many_requests():
    renewals = []

    def reply(request):
        if request.path != "/token":
            return 200, {"x-goog-generation": 1}, request.headers["Authorization"].encode()
        renewals.append(request)
        return 200, {}, json.dumps({"access_token": "new", "expires_in": 3600}).encode()

    with answering(reply) as server:
        storage = google_with(server)
        assert storage.get("a").data == storage.get("b").data == b"Bearer new"
    assert len(renewals) == 1


def test_a_revoked_google_token_is_a_permission_error():
    refusal = json.dumps({"error": "invalid_grant", "error_description": "Token has been expired or revoked."})
    with (
        answering(lambda request: (400, {}, refusal.encode())) as server,
        pytest.raises(PermissionError, match=r"gs://bucket .*revoked.*gcloud auth"),
    ):
        cs.open(google_with(server))


def test_a_silent_google_token_server_is_given_up_on_at_the_timeout():
    with (
        answering(lambda request: (200, {}, request.rfile.read(1))) as server,
        pytest.raises(ConnectionError, match="the access token could not be renewed"),
    ):
        cs.open(google_with(server, timeout=0.4))


def test_a_google_key_file_that_is_damaged_is_a_permission_error(tmp_path):
    (tmp_path / "key.json").write_text("{")
    options = {"endpoint_url": f"http://127.0.0.1:{processes.free_port()}", "token": str(tmp_path / "key.json")}
    with pytest.raises(PermissionError, match="Could not log in to Google Cloud"):
        cs.open("gs://bucket/set", storage_options=options)


def test_a_missing_file_of_certificates_is_not_a_missing_dataset(tmp_path):
    with pytest.raises(OSError, match="Cannot load the certificates in") as caught:
        cs.open(f"https://127.0.0.1:{processes.free_port()}/set", storage_options={"verify": str(tmp_path / "none")})
    assert not isinstance(caught.value, FileNotFoundError)


def azure_address(url, **options):
    """Where the client would send its requests. Making it sends none."""
    return storage_at(url, {"anon": True} | options)._service._client().url


@pytest.mark.parametrize(
    ("typed", "reached"),
    [
        ("account.dfs.core.windows.net", "account.blob.core.windows.net"),
        ("account.dfs.core.usgovcloudapi.net", "account.blob.core.usgovcloudapi.net"),
        ("account.blob.core.chinacloudapi.cn", "account.blob.core.chinacloudapi.cn"),
        ("account.z12.dfs.storage.azure.net", "account.z12.blob.storage.azure.net"),
        ("onelake.dfs.fabric.microsoft.com", "onelake.blob.fabric.microsoft.com"),
        ("westus-onelake.dfs.fabric.microsoft.com", "westus-onelake.blob.fabric.microsoft.com"),
        ("account", "account.blob.core.windows.net"),
    ],
)
def test_an_azure_client_stays_in_the_cloud_that_the_url_names(typed, reached, monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING", raising=False)
    assert azure_address(f"abfss://box@{typed}/set") == f"https://{reached}/box"
    assert azure_address(f"abfss://box@{typed}/set", account_host="own.example") == "https://own.example/box"


def test_a_connection_string_in_the_environment_for_another_account_is_pointed_out(monkeypatch):
    text = processes.azure_options("http://127.0.0.1:1")["connection_string"]
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    with pytest.warns(cs.ChunkstoreWarning, match="names the Azure account 'other'.* is for 'account'"):
        assert azure_address("abfss://box@other.dfs.core.windows.net/set") == "http://127.0.0.1:1/account/box"


def test_a_failed_azure_login_and_an_untrusted_certificate_are_named_at_once(tmp_path, monkeypatch):
    from azure.core.exceptions import ClientAuthenticationError

    class Revoked:
        def get_token(self, *scopes, **options):
            raise ClientAuthenticationError("the grant was revoked")

    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING", raising=False)
    server = answering(lambda request: (404, {}, b""))
    server.use_tls(tmp_path)
    options = {"account_name": "account", "account_host": f"{server.url}/account"}
    with server:
        with pytest.raises(PermissionError, match=r"Could not log in to Azure.*revoked"):
            cs.open("az://box/set", storage_options=options | {"credential": Revoked()})
        with pytest.raises(OSError, match=r"certificate for az://box/set/info\.json is not trusted"):
            cs.open("az://box/set", storage_options=options | {"anon": True})
