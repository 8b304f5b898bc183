"""An Azure account's endpoint and credentials, read only from the Azure CLI's environment variables."""

import base64
import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs

from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential
from azure.storage.blob import BlobServiceClient

from idscore.errors import InputError
from idscore.storage.azure_errors import CREDENTIALS_ADVICE


@dataclass(frozen=True)
class AzureAccount:
    """A validated endpoint, account name, access key and SAS token.

    Error messages never quote a value, because a value in the wrong variable may be a secret.
    """

    endpoint: str
    name: str
    key: str = field(repr=False)
    token: str = field(repr=False)

    def __post_init__(self) -> None:
        if (self.name or self.key) and not re.fullmatch(r"[a-z0-9]{3,24}", self.name):
            raise InputError(
                "AZURE_STORAGE_ACCOUNT must be the account's name: 3 to 24 lowercase letters and digits"
            )
        if not self.endpoint or (self.name and not (self.key or self.token)):
            raise InputError(f"Azure's credentials are missing: {CREDENTIALS_ADVICE}")
        # On Azure, a path in the endpoint names a container, and blobs would be written inside it.
        is_container_or_dfs_url = re.search(r"\.blob\.core\.[^/]+/.|\.dfs\.core\.", self.endpoint)
        if is_container_or_dfs_url or not re.fullmatch(r"https?://[^/@?#\s]+(/[a-z0-9]+)?/?", self.endpoint):
            raise InputError(
                "the Azure endpoint must be only the account's blob URL: "
                "https://ACCOUNT.blob.core.windows.net, or http://HOST:PORT/ACCOUNT for Azurite"
            )
        try:
            base64.b64decode(self.key, validate=True)
        except ValueError:
            raise InputError("AZURE_STORAGE_KEY must be an access key alone, which is Base64") from None
        if self.token and not ("sig" in parse_qs(self.token) and re.fullmatch(r"[^?#\s]+", self.token)):
            raise InputError("AZURE_STORAGE_SAS_TOKEN must be the token alone: the part of a SAS URL after ?")

    @property
    def credential(self) -> AzureNamedKeyCredential | AzureSasCredential | None:
        if self.key:
            return AzureNamedKeyCredential(self.name, self.key)
        return AzureSasCredential(self.token) if self.token else None


def _parse_connection_string(connection_string: str, endpoint: str | None) -> AzureAccount:
    try:
        client = BlobServiceClient.from_connection_string(connection_string)
    except ValueError, TypeError:
        raise InputError(
            "AZURE_STORAGE_CONNECTION_STRING is malformed; copy all of it, and quote it for the shell"
        ) from None
    account_url, _, token = client.url.partition("?")
    name, key = (getattr(client.credential, part, "") for part in ("account_name", "account_key"))
    return AzureAccount(endpoint or account_url.rstrip("/"), name, key, token)


def load_azure_account(endpoint: str | None) -> AzureAccount:
    """Read the account from the AZURE_STORAGE_* variables. `endpoint`, if set, overrides its URL.

    A connection string takes precedence over a key, and a key over a SAS token. With only an endpoint, access
    is anonymous.
    """
    # A Secret created from a file often ends in a newline.
    connection_string, name, key, token = (
        os.environ.get(f"AZURE_STORAGE_{part}", "").strip()
        for part in ("CONNECTION_STRING", "ACCOUNT", "KEY", "SAS_TOKEN")
    )
    if connection_string:
        return _parse_connection_string(connection_string, endpoint)
    account_url = endpoint or (name and f"https://{name}.blob.core.windows.net")
    return AzureAccount(account_url, name, key, token.removeprefix("?"))
