"""Fixtures for every suite. Also removes cloud credentials from the environment, and fails skipped tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.storage.azurite_server import run_azurite
from tests.storage.minio_server import run_minio

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# This runs on import, so that it precedes every other conftest and applies to subprocesses.
for name in list(os.environ):
    if name.startswith(("AWS_", "AZURE_", "MINIO_", "KUBERNETES_", "GOOGLE_APPLICATION_")):
        del os.environ[name]
os.environ["KUBECONFIG"] = os.devnull  # If it were unset, clients would read ~/.kube/config.


def fail_if_skipped(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"only GPU tests may skip; select the others by marker: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else fail_if_skipped(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


@pytest.fixture(scope="session")
def shared_directory():
    """The directory next to the checkout that contains the public data sets and schemas."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    assert directory.is_dir(), f"tests marked public_data need the data sets in {directory}"
    return directory


@pytest.fixture(scope="session")
def synthetic_directory(tmp_path_factory):
    """A directory with train/<label>.pcap and live.pcap. It is shared, so tests must not modify it."""
    from idscore.synthetic.demo import write_demo

    directory = tmp_path_factory.mktemp("synthetic")
    write_demo(directory)
    return directory


@pytest.fixture(scope="session")
def model(synthetic_directory, tmp_path_factory):
    """A model directory trained on the synthetic captures. It is shared, so tests must not modify it."""
    directory = tmp_path_factory.mktemp("trained") / "model"
    sources = [f"{path.stem}={path}" for path in sorted((synthetic_directory / "train").iterdir())]
    command = [sys.executable, "-m", "idscore", "train", *sources, "--out", str(directory)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return directory


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """A running MinioServer on loopback, with its endpoint and credentials in the environment."""
    with run_minio(tmp_path_factory.mktemp("minio")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    """A running AzuriteServer on loopback, with its first account in the environment."""
    with run_azurite(tmp_path_factory.mktemp("azurite")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server
