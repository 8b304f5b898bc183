"""Reads, writes and errors of the Azure backend, on Azurite and through a fault injection proxy."""

import gzip
import random
import socket
import traceback

import pytest
from azure.storage.blob import ContentSettings

from idscore.errors import IdscoreError, InputError, NotFoundError, UnavailableError
from idscore.storage import azure
from idscore.storage.router import Storage
from tests.storage.proxy import run_fault_injection_proxy

DATA = random.Random(0).randbytes(3_000_000)
services = pytest.mark.services


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(azure, "BACKOFF_SECONDS", 0)


@pytest.fixture
def proxy(azurite):
    with run_fault_injection_proxy(azurite.port) as server:
        server.storage = Storage(azure_endpoint=azurite.get_endpoint(f"127.0.0.1:{server.server_port}"))
        yield server


@pytest.fixture
def bucket(azurite):
    return azurite.create_bucket()


@pytest.fixture
def container(azurite, bucket):
    return azurite.client.get_container_client(bucket.removeprefix("az://"))


@pytest.fixture
def url(azurite, bucket):
    azurite.storage.write(f"{bucket}/file", DATA)
    return f"{bucket}/file"


def build_error_response(status, code):
    headers = {"x-ms-error-code": code, "Content-Type": "application/xml"}
    return status, headers, f"<Error><Code>{code}</Code><Message>...</Message></Error>".encode()


@services
def test_interrupted_read_resumes_at_failed_range(proxy, url):
    proxy.faults += [None, 300_000]
    with proxy.storage.open(url) as stream:
        assert stream.read(2_000_000) + stream.read() == DATA
    assert not proxy.faults


@services
def test_read_spanning_several_requests_returns_exact_range(azurite, url, monkeypatch):
    monkeypatch.setattr(azure, "RANGE_BYTES", 1000)
    assert azurite.storage.read(url, 7, 2500) == DATA[7:2507]
    assert azurite.storage.read(url, len(DATA) - 2500) == DATA[-2500:]


@services
@pytest.mark.parametrize("replacement", [DATA[::-1], b"short"], ids=["same length", "shorter"])
def test_read_of_replaced_blob_raises_unavailable_error(azurite, url, replacement):
    with azurite.storage.open(url) as stream:
        azurite.storage.write(url, replacement)
        for _ in range(2):
            with pytest.raises(UnavailableError, match="replaced while"):
                stream.read()


@services
def test_repeatedly_interrupted_read_raises_unavailable_error(proxy, url):
    proxy.faults += [0] * 20
    with pytest.raises(UnavailableError, match=f"{url}: no response"):
        proxy.storage.read(url)


@services
def test_ignored_range_header_raises_error(proxy, url):
    proxy.faults.append((200, {}, b"from the first byte"))
    with pytest.raises(IdscoreError, match="did not respond as an Azure"):
        proxy.storage.read(url, 5)


@services
def test_busy_server_is_retried_four_times(proxy, url):
    proxy.faults += [(502, {}, b""), build_error_response(503, "ServerBusy")]
    proxy.storage.write(url, b"new")
    assert proxy.storage.read(url) == b"new"
    proxy.faults += [build_error_response(503, "ServerBusy")] * 6
    with pytest.raises(UnavailableError, match="ServerBusy"):
        proxy.storage.list(url)
    assert len(proxy.faults) == 1


@services
def test_block_upload_is_invisible_until_committed(proxy, bucket, url):
    two_block_data = bytes(azure.BLOCK_BYTES + 1)
    for target in (url, f"{bucket}/new"):
        proxy.faults += [None, None, build_error_response(400, "InvalidBlockList")]
        with pytest.raises(UnavailableError, match="another writer"):
            proxy.storage.write(target, two_block_data)
    assert [entry.url for entry in proxy.storage.list(bucket)] == [url]
    assert proxy.storage.read(url) == DATA
    proxy.faults.append(build_error_response(500, "OperationTimedOut"))
    proxy.storage.write(url, two_block_data)
    assert proxy.storage.read(url) == two_block_data


@services
def test_redirect_is_not_followed(proxy, url):
    proxy.faults += [(307, {"Location": f"{proxy.storage.azure_endpoint}/elsewhere"}, b""), None]
    with pytest.raises(IdscoreError):
        proxy.storage.read(url)
    assert proxy.faults == [None]


@services
@pytest.mark.parametrize("content_type", ["text/html", "application/xml"])
def test_html_response_to_list_or_write_raises_unavailable_error(proxy, bucket, content_type):
    proxy.faults += [(200, {"Content-Type": content_type}, b"<html><title>Sign in</title></html>")] * 2
    with pytest.raises(UnavailableError, match="account's blob URL"):
        proxy.storage.list(bucket)
    with pytest.raises(UnavailableError, match="account's blob URL"):
        proxy.storage.write(f"{bucket}/file", b"")


@services
@pytest.mark.parametrize("response", [(404, {}, b"no route"), build_error_response(404, "ResourceNotFound")])
def test_other_404_responses_do_not_raise_not_found_error(proxy, url, response):
    for method in (proxy.storage.read, proxy.storage.delete):
        proxy.faults.append(response)
        with pytest.raises(IdscoreError) as exc_info:
            method(url)
        assert not isinstance(exc_info.value, NotFoundError)


@services
def test_missing_container_does_not_raise_not_found_error(azurite):
    for method in (azurite.storage.list, azurite.storage.read, azurite.storage.delete):
        with pytest.raises(InputError, match="no such container") as exc_info:
            method("az://never-made/file")
        assert not isinstance(exc_info.value, NotFoundError)


@services
def test_list_returns_entries_from_every_page(azurite, bucket, monkeypatch):
    monkeypatch.setattr(azure, "LIST_PAGE_SIZE", 2)
    urls = [f"{bucket}/a b/{name}" for name in ("1", "2 & 3", "4+5", "6%20", "7")]
    for url in urls:
        azurite.storage.write(url, b"")
    assert [entry.url for entry in azurite.storage.list(f"{bucket}/a b")] == urls


@services
def test_list_omits_directory_markers_and_includes_empty_blobs(azurite, bucket, container):
    """Azurite has no hierarchical namespace, so marker blobs simulate its directories."""
    for name, metadata_key in (("a", "hdi_isfolder"), ("a/empty", "Hdi_isfolder")):
        container.upload_blob(name, b"", metadata={metadata_key: "true"})
    for name in ("a/marker/", "a/file"):
        container.upload_blob(name, b"")
    for prefix in (bucket, f"{bucket}/a"):
        assert [entry.url for entry in azurite.storage.list(prefix)] == [f"{bucket}/a/file"]
    assert azurite.storage.list(f"{bucket}/a/empty") == []


@services
@pytest.mark.parametrize("name", ["a//b", "{url}", "a;b=c'd", "line\tone"])
def test_blob_names_with_special_characters_round_trip(azurite, bucket, name):
    azurite.storage.write(f"{bucket}/{name}", b"data")
    assert [entry.url for entry in azurite.storage.list(bucket)] == [f"{bucket}/{name}"]
    assert azurite.storage.read(f"{bucket}/{name}") == b"data"


@services
def test_same_size_overwrite_changes_etag(azurite, url):
    [before] = azurite.storage.list(url)
    azurite.storage.write(url, DATA[::-1])
    assert azurite.storage.list(url)[0].etag != before.etag


@services
def test_read_does_not_decode_content_encoding(azurite, bucket, container):
    compressed = gzip.compress(b"text" * 100)
    container.upload_blob("file", compressed, content_settings=ContentSettings(content_encoding="gzip"))
    assert azurite.storage.read(f"{bucket}/file") == compressed


@services
def test_append_blob_is_readable(azurite, bucket, container):
    container.upload_blob("log", b"one line\n", blob_type="AppendBlob")
    assert azurite.storage.read(azurite.storage.list(bucket)[0].url) == b"one line\n"


@services
def test_https_to_http_server_reports_tls_failure(azurite, url):
    with pytest.raises(UnavailableError, match="supports https"):
        Storage(azure_endpoint=azurite.endpoint.replace("http", "https")).list(url)


@pytest.mark.parametrize("is_listening", [False, True])
def test_unresponsive_server_raises_unavailable_error_without_token(monkeypatch, is_listening):
    monkeypatch.setattr(azure, "TIMEOUT_SECONDS", 0.05)
    monkeypatch.setenv("AZURE_STORAGE_KEY", "")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", "sv=1&sig=hunter2")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        endpoint = f"http://127.0.0.1:{server.getsockname()[1]}/acme"
        with pytest.raises(UnavailableError, match=f"az://box/file: no response from {endpoint}") as exc_info:
            Storage(azure_endpoint=endpoint).read("az://box/file")
    assert "hunter2" not in "".join(traceback.format_exception(exc_info.value))


@services
@pytest.mark.parametrize("url", ["az://", "az://box", "az://Bad box/file", "az://box/../other/file"])
def test_malformed_url_is_rejected(azurite, url):
    with pytest.raises(InputError, match=f"{url}: (expected|a name)"):
        azurite.storage.read(url)
