import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.released.stored import mount_bucket

RELEASE_ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
assert RELEASE_ARCHIVES


@pytest.fixture(scope="session", params=RELEASE_ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def extracted_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as tar:
        for member in tar:
            (directory / member.name).parent.mkdir(parents=True, exist_ok=True)
            (directory / member.name).write_bytes(tar.extractfile(member).read())
    return directory


@pytest.fixture
def release_directory(extracted_directory, tmp_path):
    """A fresh copy of a release archive's contents, mounted as the bucket."""
    shutil.copytree(extracted_directory, tmp_path, dirs_exist_ok=True)
    with mount_bucket(tmp_path):
        yield tmp_path


@pytest.fixture
def expected(release_directory):
    return json.loads((release_directory / "expected.json").read_text())
