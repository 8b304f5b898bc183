import pytest

from idscore.detection.bundle import Bundle
from idscore.storage.router import Storage
from tests.service.harness import ServiceHarness
from tests.service.traffic import rotate_capture


@pytest.fixture(scope="session")
def bundle(model):
    return Bundle.open(Storage(), str(model))


@pytest.fixture
def harness(bundle, tmp_path):
    return ServiceHarness(bundle, tmp_path)


@pytest.fixture
def parts(synthetic_directory):
    return rotate_capture(synthetic_directory / "live.pcap", 3)
