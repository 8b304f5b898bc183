import pytest

from idscore.artifacts.repository import ArtifactRepository
from idscore.storage.router import Storage


@pytest.fixture(params=["filesystem", pytest.param("minio", marks=pytest.mark.services)])
def repository(request, tmp_path):
    if request.param == "filesystem":
        return ArtifactRepository(Storage(), str(tmp_path / "store"))
    minio = request.getfixturevalue("minio")
    return ArtifactRepository(minio.storage, f"{minio.create_bucket()}/ids")
