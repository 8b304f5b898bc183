"""An Azurite server on loopback, with two accounts and randomly generated keys."""

import base64
import secrets
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from idscore.storage.router import Storage
from tests.storage.servers import find_free_port, run_server_process

INSTALL_DIRECTORY = Path.home() / ".cache/idscore/azurite/node_modules/.bin"


@dataclass(frozen=True)
class AzuriteServer:
    """One account on the server. `other_account` is the second account, on the same port."""

    port: int
    account: str
    key: str
    other_account: AzuriteServer | None = None

    def get_endpoint(self, address):
        """Return the account's URL for a client that reaches the server at `address` (HOST:PORT)."""
        return f"http://{address}/{self.account}"

    @property
    def endpoint(self):
        return self.get_endpoint(f"127.0.0.1:{self.port}")

    @property
    def storage(self):
        return Storage(azure_endpoint=self.endpoint)

    @property
    def credentials(self):
        """The variables in a tenant's Secret."""
        return {"AZURE_STORAGE_ACCOUNT": self.account, "AZURE_STORAGE_KEY": self.key}

    @property
    def environment(self):
        return {"AZURE_STORAGE_SERVICE_ENDPOINT": self.endpoint, **self.credentials}

    @property
    def client(self):
        from azure.storage.blob import BlobServiceClient

        credential = {"account_name": self.account, "account_key": self.key}
        return BlobServiceClient(self.endpoint, credential, use_env_settings=False)

    def create_bucket(self):
        """Create an empty container, and return its az:// URL."""
        name = f"test-{secrets.token_hex(6)}"
        self.client.create_container(name)
        return f"az://{name}"

    def create_sas_token(self, bucket, permission="rwdl", hours=3):
        """Return a SAS token for the container `bucket` that expires after `hours`."""
        from azure.storage.blob import generate_container_sas

        name, expiry = bucket.removeprefix("az://"), datetime.now(UTC) + timedelta(hours=hours)
        return generate_container_sas(self.account, name, self.key, permission=permission, expiry=expiry)


@contextmanager
def run_azurite(home_directory):
    program = shutil.which("azurite-blob") or shutil.which("azurite-blob", path=INSTALL_DIRECTORY)
    assert program, "Azurite is not installed: run make services"
    port = find_free_port()
    first_account, second_account = accounts = [
        AzuriteServer(port, name, base64.b64encode(secrets.token_bytes(64)).decode())
        for name in ("first", "second")
    ]
    # These accounts replace Azurite's default account, whose key is public.
    environment = {"AZURITE_ACCOUNTS": ";".join(f"{account.account}:{account.key}" for account in accounts)}
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--location", str(home_directory)]
    command += ["--silent", "--disableTelemetry", "--skipApiVersionCheck", "--disableProductStyleUrl"]
    with run_server_process(command, environment, home_directory, port, "/", expected_status=400):
        yield replace(first_account, other_account=second_account)
