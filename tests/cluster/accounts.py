"""API requests as an impersonated account. Writes are server-side dry runs: validated but never stored."""

import copy
import json

from idsoperator.kinds import ObjectKind, get_kind
from tests.cluster.kubectl import run_client

CONFIG_MAP = ObjectKind("v1", "ConfigMap", "configmaps")


def get_api_path(body, include_name=True):
    kind = CONFIG_MAP if body["kind"] == CONFIG_MAP.name else get_kind(body)
    group = "apis" if "/" in kind.api_version else "api"
    collection = f"/{group}/{kind.api_version}/namespaces/{body['metadata']['namespace']}/{kind.plural}"
    return f"{collection}/{body['metadata']['name']}" if include_name else collection


def copy_with_changes(body, changes):
    """Copy `body`, setting a value at each path, such as spec/containers/0/image. None deletes."""
    body = copy.deepcopy(body)
    for path, value in changes.items():
        *parents, last = [int(segment) if segment.isdigit() else segment for segment in path.split("/")]
        target = body
        for segment in parents:
            target = target[segment]
        if value is None:
            del target[last]
        else:
            target[last] = value
    return body


class ImpersonatedAccount:
    """Each request method returns the API server's error message, or an empty string on success."""

    def __init__(self, user):
        self.user = user

    def run_kubectl(self, *arguments, body=None):
        result = run_client(
            "kubectl", f"--as={self.user}", *arguments, stdin=body and json.dumps(body), check=False
        )
        return result.stderr if result.returncode else ""

    def create(self, body):
        error = self.run_kubectl(
            "create", f"--raw={get_api_path(body, include_name=False)}?dryRun=All", "-f-", body=body
        )
        # Storage is checked after admission, so AlreadyExists means that the object was admitted.
        return "" if "(AlreadyExists)" in error else error

    def replace(self, body, subresource=""):
        return self.run_kubectl(
            "replace", f"--raw={get_api_path(body)}{subresource}?dryRun=All", "-f-", body=body
        )

    def patch(self, body, patch):
        options = ["--dry-run=server", "--type=merge", "--patch", json.dumps(patch)]
        return self.run_kubectl("patch", "-f-", *options, body=body)

    def delete(self, body):
        return self.run_kubectl("delete", f"--raw={get_api_path(body)}?dryRun=All")

    def can_perform(self, namespace, *action):
        command = [f"--as={self.user}", "-n", namespace, "auth", "can-i", *action]
        return run_client("kubectl", *command, check=False).stdout.strip() == "yes"
