"""Runs the manual's `sh cluster` blocks. tests/gitops/test_manual.py checks that none is left out."""

import os
import subprocess

from tests.cluster.kubectl import REPOSITORY, get_state_directory
from tests.docs.blocks import find_block

IMAGES = {"REPOSITORY": "localhost", "TAG": "1"}


def run_manual_block(page, substring, *, tenant="acme", directory=REPOSITORY, **variables):
    """Run the block of `page` that contains `substring`, with `tenant` replacing acme. Return its stdout."""
    code_block = find_block(page, substring)
    environment = (
        os.environ | IMAGES | variables | {"KUBECONFIG": str(get_state_directory() / "admin.kubeconfig")}
    )
    command = ["bash", "-euo", "pipefail", "-c", code_block.code.replace("acme", tenant)]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"{code_block}: {result.stdout}{result.stderr}"
    return result.stdout
