"""Selection of the Azure account and credentials, and the errors for invalid credentials."""

import subprocess
import sys
import traceback

import pytest

from idscore.api.common import StorageSpec
from idscore.api.manifests import load_manifests
from idscore.errors import IdscoreError, InputError, NotFoundError, UnavailableError
from idscore.storage.azure_credentials import load_azure_account
from idscore.storage.router import Storage
from tests.tables import write_manifest

services = pytest.mark.services
KEY = "hunter2A"


@pytest.fixture
def set_azure_variables(monkeypatch):
    """A function that sets the specified AZURE_STORAGE_* variables and clears the others."""

    def set_variables(**variables):
        for name in ("ACCOUNT", "KEY", "SAS_TOKEN", "CONNECTION_STRING", "SERVICE_ENDPOINT"):
            monkeypatch.setenv(f"AZURE_STORAGE_{name}", variables.get(name, ""))

    return set_variables


@services
@pytest.mark.parametrize(
    "credential_type", ["key", "token", "key in connection string", "token in connection string"]
)
def test_each_credential_type_permits_all_operations(azurite, set_azure_variables, credential_type):
    other_account = azurite.other_account
    bucket = other_account.create_bucket()
    token, name, endpoint = (
        other_account.create_sas_token(bucket),
        other_account.account,
        other_account.endpoint,
    )
    variables_by_type = {
        "key": {"ACCOUNT": f"{name}\n", "KEY": f"{other_account.key}\n", "SERVICE_ENDPOINT": f"{endpoint}/"},
        "token": {"ACCOUNT": name, "SAS_TOKEN": f"?{token}\n", "SERVICE_ENDPOINT": endpoint},
        "key in connection string": {
            "CONNECTION_STRING": f"AccountName={name};AccountKey={other_account.key};BlobEndpoint={endpoint};"
        },
        "token in connection string": {
            "CONNECTION_STRING": f"BlobEndpoint={endpoint};SharedAccessSignature={token}"
        },
    }
    set_azure_variables(**variables_by_type[credential_type])
    storage, url = Storage.from_environment(), f"{bucket}/why?#1/file"
    storage.write(url, b"data")
    assert storage.list(url) == storage.list(bucket) != []
    assert storage.read(url, 1, 2) == b"at"
    storage.delete(url)
    assert storage.list(bucket) == []


@services
@pytest.mark.parametrize(
    ("scenario", "advice"),
    [
        ("wrong key", "check that AZURE_STORAGE_KEY"),
        ("wrong account", "check that AZURE_STORAGE_KEY"),
        ("expired token", "has not expired"),
        ("write-only token", "must allow read, write, delete and list"),
        ("anonymous", "AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN"),
    ],
)
def test_invalid_credentials_raise_permanent_error_with_advice(
    azurite, set_azure_variables, scenario, advice
):
    bucket, name = azurite.create_bucket(), azurite.account
    variables = {
        "wrong key": {"ACCOUNT": name, "KEY": azurite.other_account.key},
        "wrong account": {"ACCOUNT": azurite.other_account.account, "KEY": azurite.other_account.key},
        "expired token": {"ACCOUNT": name, "SAS_TOKEN": azurite.create_sas_token(bucket, hours=-1)},
        "write-only token": {"ACCOUNT": name, "SAS_TOKEN": azurite.create_sas_token(bucket, "w")},
        "anonymous": {},
    }
    set_azure_variables(**variables[scenario])
    for method in (azurite.storage.list, azurite.storage.read):
        with pytest.raises(IdscoreError, match=advice) as exc_info:
            method(f"{bucket}/file")
        assert not isinstance(exc_info.value, UnavailableError | NotFoundError)
        assert "sig=" not in "".join(traceback.format_exception(exc_info.value))


@services
def test_public_container_is_readable_with_only_endpoint(azurite, set_azure_variables):
    azurite.client.create_container("public", public_access="container").upload_blob("file", b"data")
    set_azure_variables()
    assert azurite.storage.read(azurite.storage.list("az://public")[0].url) == b"data"


@services
def test_netrc_file_is_ignored(azurite, tmp_path, monkeypatch):
    bucket = azurite.create_bucket()
    (tmp_path / "netrc").write_text("default login me password mine")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert azurite.storage.list(bucket) == []


def test_endpoint_is_derived_from_account_unless_specified(set_azure_variables):
    set_azure_variables(ACCOUNT="acme", KEY=KEY)
    assert load_azure_account(None).endpoint == "https://acme.blob.core.windows.net"
    set_azure_variables(
        ACCOUNT="other", CONNECTION_STRING=f"AccountName=acme;AccountKey={KEY};EndpointSuffix=example.org"
    )
    assert load_azure_account(None).endpoint == "https://acme.blob.example.org"
    account = load_azure_account("http://127.0.0.1:1/acme")
    assert (account.endpoint, account.name, account.key) == ("http://127.0.0.1:1/acme", "acme", KEY)
    assert KEY not in repr(account)


@pytest.mark.parametrize(
    ("endpoint", "variables", "advice"),
    [
        (None, {}, "credentials are missing"),
        (None, {"ACCOUNT": "acme"}, "missing: .* AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN .* Secret"),
        (None, {"KEY": KEY}, "AZURE_STORAGE_ACCOUNT must"),
        (None, {"ACCOUNT": KEY, "KEY": "acme"}, "AZURE_STORAGE_ACCOUNT must"),
        (None, {"ACCOUNT": "acme", "KEY": f"AccountKey={KEY};"}, "AZURE_STORAGE_KEY must"),
        (None, {"ACCOUNT": "acme", "SAS_TOKEN": KEY}, "the token alone"),
        (None, {"ACCOUNT": "acme", "SAS_TOKEN": f"http://127.0.0.1:1/?sv=1&sig={KEY}"}, "the token alone"),
        (None, {"CONNECTION_STRING": KEY}, "is malformed"),
        (None, {"CONNECTION_STRING": "DefaultEndpointsProtocol=https"}, "is malformed"),
        (f"http://127.0.0.1:1/acme?sig={KEY}", {}, "endpoint must"),
        (f"http://me:{KEY}@127.0.0.1:1", {}, "endpoint must"),
        ("127.0.0.1:1", {}, "endpoint must"),
        ("https://acme.blob.core.example/container", {}, "endpoint must"),
        ("https://acme.dfs.core.example", {}, "endpoint must"),
    ],
)
def test_invalid_setting_is_reported_without_its_value(set_azure_variables, endpoint, variables, advice):
    set_azure_variables(**variables)
    with pytest.raises(InputError, match=advice) as exc_info:
        load_azure_account(endpoint)
    assert KEY not in "".join(traceback.format_exception(exc_info.value))


@pytest.mark.parametrize("store", [None, "/elsewhere", "s3://other", "az://other"])
@pytest.mark.parametrize("scheme", ["s3", "az"])
def test_spec_endpoint_applies_only_to_its_original_scheme(
    set_azure_variables, monkeypatch, tmp_path, scheme, store
):
    set_azure_variables(SERVICE_ENDPOINT="http://from-environment")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://from-environment")
    spec = StorageSpec(url=f"{scheme}://acme/ids", endpoint="http://from-spec")
    path = write_manifest(tmp_path / "office.yaml", [{"url": "a"}], dataset={"storage": spec.to_json_dict()})
    loaded = load_manifests([path], store).datasets["office"].storage
    storage = Storage.from_spec(loaded)
    endpoints = {"s3": storage.endpoint, "az": storage.azure_endpoint}
    assert endpoints == {
        "s3": "http://from-environment",
        "az": "http://from-environment",
        scheme: "http://from-spec",
    }
    assert loaded.url == (store or spec.url)


def test_missing_azure_extra_affects_only_azure_urls(tmp_path):
    script = (
        "import sys; sys.modules['azure'] = None; from idscore.storage.router import Storage;"
        "print(Storage().list('.')); Storage().list('az://box')"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "[]\n" and "install idscore with its `azure` extra" in result.stderr
