"""The StorageBackend contract, tested on every backend."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from idscore.errors import InputError, NotFoundError
from idscore.storage.router import Storage, join_url

SERVERS = [pytest.param(name, marks=pytest.mark.services) for name in ("minio", "azurite")]


@pytest.fixture(params=["filesystem", *SERVERS])
def backend(request, tmp_path):
    if request.param == "filesystem":
        return Storage(), str(tmp_path)
    server = request.getfixturevalue(request.param)
    return server.storage, server.create_bucket()


def list_relative_paths(backend, name):
    storage, root = backend
    return [entry.url.removeprefix(f"{root}/") for entry in storage.list(f"{root}/{name}")]


def write_files(backend, *names):
    storage, root = backend
    for name in names:
        storage.write(join_url(root, name), name.encode())


@pytest.mark.parametrize("size", [0, 1, 40_000_001])
def test_read_returns_written_data(backend, size):
    storage, root = backend
    url, data = join_url(root, "deep", "file"), random.Random(0).randbytes(size)
    storage.write(url, data)
    assert storage.read(url) == data
    with storage.open(url) as stream:
        assert stream.read(3) + stream.read(3_000_000) + stream.read() == data
        assert stream.read() == b""
    assert [entry.size for entry in storage.list(url)] == [size]


@pytest.mark.parametrize("data", [b"", b"0123456789"])
def test_range_read_matches_slice(backend, data):
    storage, root = backend
    storage.write(join_url(root, "file"), data)
    for start in (0, 3, 9, 10, 50):
        for length in (None, 0, 1, 7, 100):
            assert storage.read(join_url(root, "file"), start, length) == data[start:][:length]


def test_list_matches_directory_or_file_but_not_longer_names(backend):
    write_files(backend, "a/b/2", "a/b/1", "a/b/x/3", "a/bc", "a/bc.gz", "a/b-d/4")
    assert (
        list_relative_paths(backend, "a/b")
        == list_relative_paths(backend, "a/b/")
        == ["a/b/1", "a/b/2", "a/b/x/3"]
    )
    assert list_relative_paths(backend, "a/bc") == ["a/bc"]
    assert list_relative_paths(backend, "a/b-") == list_relative_paths(backend, "nothing/") == []
    assert len(list_relative_paths(backend, "")) == 6


def test_hidden_files_are_listed_only_when_named(backend):
    write_files(backend, "a/visible", "a/.unfinished", "a/.trash/old")
    assert list_relative_paths(backend, "a") == ["a/visible"]
    assert list_relative_paths(backend, "a/.unfinished") == ["a/.unfinished"]
    assert list_relative_paths(backend, "a/.trash") == ["a/.trash/old"]


def test_list_returns_more_than_one_page(backend):
    names = [f"many/{index:04}" for index in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: write_files(backend, name), names))
    assert list_relative_paths(backend, "many") == names


@pytest.mark.parametrize("name", ["a b+c", "100%25", "why?#1", "dt=2025-01-06T09:00", "übung & <x>"])
def test_names_with_special_characters_round_trip(backend, name):
    storage, root = backend
    write_files(backend, f"{name}/{name}")
    [entry] = storage.list(join_url(root, name))
    assert entry.url == join_url(root, name, name)
    assert storage.list(entry.url) == [entry]
    assert storage.read(entry.url) == f"{name}/{name}".encode()


def test_overwrite_updates_size_and_modified_time(backend):
    storage, root = backend
    storage.write(join_url(root, "file"), b"old")
    [before] = storage.list(root)
    storage.write(join_url(root, "file"), b"newer")
    [after] = storage.list(root)
    assert (before.size, after.size) == (3, 5)
    assert after.modified_time >= before.modified_time > 1e9


def test_reading_deleted_file_raises_not_found_error(backend):
    storage, root = backend
    write_files(backend, "deleted", "retained")
    for _ in range(2):
        storage.delete(join_url(root, "deleted"))
    assert list_relative_paths(backend, "") == ["retained"]
    for method in (storage.read, storage.open):
        with pytest.raises(NotFoundError, match="/deleted: no such file"):
            method(join_url(root, "deleted"))


def test_storage_is_picklable_after_use(backend):
    storage, root = backend
    write_files(backend, "file")
    assert pickle.loads(pickle.dumps(storage)).read(join_url(root, "file")) == b"file"


def test_unknown_scheme_is_rejected():
    with pytest.raises(InputError, match="expected a local path"):
        Storage().list("ftp://example.org/captures")


def test_from_environment_reads_endpoint_and_region(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "")
    monkeypatch.setenv("AZURE_STORAGE_SERVICE_ENDPOINT", "")
    assert Storage.from_environment() == Storage()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9000")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    assert Storage.from_environment() == Storage("http://127.0.0.1:9000", "eu-west-1")
    monkeypatch.setenv("AWS_REGION", "eu-west-2")
    assert Storage.from_environment().region == "eu-west-2"
