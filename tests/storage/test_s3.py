"""Error handling of the S3 backend, on MinIO and through a fault injection proxy."""

import gzip
import io
import random
import socket

import pytest

from idscore.errors import IdscoreError, InputError, NotFoundError, UnavailableError
from idscore.storage import s3
from idscore.storage.router import Storage
from tests.storage.proxy import run_fault_injection_proxy

DATA = random.Random(0).randbytes(5_000_000)
services = pytest.mark.services


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(s3, "BACKOFF_SECONDS", 0)


@pytest.fixture
def proxy(minio):
    with run_fault_injection_proxy(minio.port) as server:
        server.storage = Storage(f"http://127.0.0.1:{server.server_port}", "us-east-1")
        yield server


@pytest.fixture
def url(minio):
    url = f"{minio.create_bucket()}/file"
    minio.storage.write(url, DATA)
    return url


@services
def test_interrupted_read_resumes_while_making_progress(proxy, url):
    proxy.faults += [300_000] * 10
    with proxy.storage.open(url) as stream:
        assert stream.read(4_000_000) + stream.read() == DATA
    assert not proxy.faults


@services
def test_interrupted_range_read_resumes_within_range(proxy, url):
    proxy.faults += [100, 0, 100]
    assert proxy.storage.read(url, 7, 1000) == DATA[7:1007]
    assert not proxy.faults


@services
def test_read_of_replaced_object_raises_unavailable_error(minio, proxy, url):
    proxy.faults.append(1000)
    with proxy.storage.open(url) as stream:
        minio.storage.write(url, DATA[::-1])
        for _ in range(2):
            with pytest.raises(UnavailableError, match="replaced while"):
                stream.read()


@services
def test_read_without_progress_raises_unavailable_error(proxy, url):
    proxy.faults += [0] * 20
    with pytest.raises(UnavailableError, match=url):
        proxy.storage.read(url)


@services
def test_ignored_range_header_raises_error(proxy, url):
    proxy.faults.append((200, {}, b"from the first byte"))
    with pytest.raises(IdscoreError, match="ignores byte ranges"):
        proxy.storage.read(url, 5)


@services
def test_busy_server_is_retried(proxy, url):
    proxy.faults += [(503, {}, b""), (429, {}, b"")]
    proxy.storage.write(url, b"new")
    assert proxy.storage.read(url) == b"new"
    proxy.faults += [(503, {"Content-Type": "application/xml"}, b"<Error><Code>SlowDown</Code></Error>")] * 20
    with pytest.raises(UnavailableError, match="SlowDown"):
        proxy.storage.list(url)


@services
def test_multipart_upload_error_with_status_200_raises_error(proxy, url):
    create_and_two_parts = [None] * 3
    proxy.faults += [*create_and_two_parts, (200, {}, b"<Error><Code>InternalError</Code></Error>")]
    with pytest.raises(UnavailableError, match="did not confirm"):
        proxy.storage.write(url, bytes(s3.PART_BYTES + 1))


@services
def test_redirect_is_not_followed(proxy, url):
    proxy.faults += [(307, {"Location": f"{proxy.storage.endpoint}/elsewhere"}, b""), None]
    with pytest.raises(IdscoreError):
        proxy.storage.read(url)
    assert proxy.faults == [None]


@services
def test_html_response_to_list_raises_unavailable_error(proxy, url):
    proxy.faults.append((200, {"Content-Type": "text/html"}, b"<!doctype html><title>Console"))
    with pytest.raises(UnavailableError, match="console's port"):
        proxy.storage.list(url)


@services
def test_list_omits_directory_markers(minio):
    bucket = minio.create_bucket()
    for key in ("a/", "a/empty/", "a/file"):
        minio.storage.write(f"{bucket}/{key}", b"")
    assert [entry.url for entry in minio.storage.list(f"{bucket}/a")] == [f"{bucket}/a/file"]


@services
def test_same_size_overwrite_changes_etag(minio, url):
    [before] = minio.storage.list(url)
    minio.storage.write(url, DATA[::-1])
    assert minio.storage.list(url)[0].etag != before.etag


@services
def test_read_does_not_decode_content_encoding(minio):
    bucket, compressed = minio.create_bucket(), gzip.compress(b"text" * 100)
    minio.client.put_object(
        bucket_name=bucket.removeprefix("s3://"),
        object_name="file",
        data=io.BytesIO(compressed),
        length=len(compressed),
        metadata={"Content-Encoding": "gzip"},
    )
    assert minio.storage.read(f"{bucket}/file") == compressed


@services
def test_missing_bucket_does_not_raise_not_found_error(minio):
    for method in (minio.storage.list, minio.storage.read):
        with pytest.raises(InputError, match="no such bucket") as exc_info:
            method("s3://never-made/file")
        assert not isinstance(exc_info.value, NotFoundError)


@services
@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"AWS_ACCESS_KEY_ID": "mistyped"}, "does not recognize this AWS_ACCESS_KEY_ID"),
        ({"AWS_SECRET_ACCESS_KEY": "mistyped"}, "check AWS_SECRET_ACCESS_KEY"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "set both"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "access denied; set AWS_ACCESS_KEY_ID"),
    ],
)
def test_invalid_credentials_raise_permanent_error_with_advice(minio, url, monkeypatch, variables, advice):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(IdscoreError, match=advice) as exc_info:
        minio.storage.read(url)
    assert not isinstance(exc_info.value, UnavailableError | NotFoundError)


@services
def test_bucket_user_is_denied_access_to_other_buckets(minio, url, monkeypatch):
    user_bucket = minio.create_bucket()
    for name, value in minio.create_bucket_user(user_bucket).credentials.items():
        monkeypatch.setenv(name, value)
    minio.storage.write(f"{user_bucket}/file", bytes(s3.PART_BYTES + 1))
    assert minio.storage.read(minio.storage.list(user_bucket)[0].url, 0, 2) == bytes(2)
    minio.storage.delete(f"{user_bucket}/file")
    for method in (minio.storage.read, minio.storage.list, minio.storage.delete):
        with pytest.raises(IdscoreError, match="access denied"):
            method(url)


@services
def test_trailing_newline_in_secret_key_is_ignored(minio, url, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{minio.secret_key}\n")
    assert minio.storage.read(url, 0, 4) == DATA[:4]


@services
def test_https_to_http_server_reports_tls_failure(minio, url):
    with pytest.raises(UnavailableError, match="supports https"):
        Storage(minio.endpoint.replace("http", "https")).list(url)


@pytest.mark.parametrize("is_listening", [False, True])
def test_unresponsive_server_raises_unavailable_error(monkeypatch, is_listening):
    monkeypatch.setattr(s3, "TIMEOUT_SECONDS", 0.05)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        endpoint = f"http://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=f"s3://bucket/file: no response from {endpoint}"):
            Storage(endpoint).read("s3://bucket/file")


@pytest.mark.parametrize(
    "endpoint", ["127.0.0.1:1", "http://user:hunter2@127.0.0.1:1", "http://127.0.0.1:1/a"]
)
def test_malformed_endpoint_is_rejected_without_its_value(endpoint):
    with pytest.raises(InputError, match="endpoint must be") as exc_info:
        Storage(endpoint).list("s3://bucket")
    assert "hunter2" not in str(exc_info.value)


@pytest.mark.parametrize("url", ["s3://", "s3://bucket", "s3://bad bucket/file", "s3://bucket/../file"])
def test_malformed_url_is_rejected(url):
    with pytest.raises(InputError, match=url):
        Storage("http://127.0.0.1:1").read(url)


def test_anonymous_write_to_default_endpoint_is_rejected(monkeypatch):
    monkeypatch.setattr(s3, "AMAZON_ENDPOINT", "http://127.0.0.1:1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "")
    with pytest.raises(InputError, match="without credentials"):
        Storage().write("s3://alerts/file", b"alerts")
