"""The keys of a tenant's Secret that are passed to its pods."""

from idscore.api.common import StorageSpec
from idsoperator.objects.pods import build_environment
from idsoperator.planning.pod_diagnostics import diagnose_startup

AZURE_STORAGE = StorageSpec.model_validate({"url": "az://acme/ids", "secretRef": {"name": "store"}})


def test_azure_environment_requires_account_but_not_key_or_token():
    secret_key_refs = [
        entry["valueFrom"]["secretKeyRef"]
        for entry in build_environment(AZURE_STORAGE, 1, {})
        if "valueFrom" in entry
    ]
    assert secret_key_refs == [
        {"name": "store", "key": "AZURE_STORAGE_ACCOUNT"},
        {"name": "store", "key": "AZURE_STORAGE_KEY", "optional": True},
        {"name": "store", "key": "AZURE_STORAGE_SAS_TOKEN", "optional": True},
    ]


def test_missing_azure_secret_message_lists_key_and_token_as_alternatives():
    waiting_state = {"reason": "CreateContainerConfigError", "message": 'secret "store" not found'}
    pod = {
        "metadata": {"name": "web"},
        "spec": {"containers": [{"name": "main", "env": build_environment(AZURE_STORAGE, 1, {})}]},
        "status": {"containerStatuses": [{"name": "main", "state": {"waiting": waiting_state}}]},
    }
    message = diagnose_startup(pod).message
    assert "AZURE_STORAGE_ACCOUNT in store, and AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN" in message
