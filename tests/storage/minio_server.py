"""A MinIO server on loopback, with randomly generated credentials."""

import secrets
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from idscore.storage.router import Storage
from tests.storage.servers import find_free_port, run_server_process

INSTALL_DIRECTORY = Path.home() / ".cache/idscore/minio/bin"


@dataclass(frozen=True)
class MinioServer:
    port: int
    access_key: str
    secret_key: str

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def storage(self):
        return Storage(self.endpoint)

    @property
    def credentials(self):
        """The variables in a tenant's Secret."""
        return {"AWS_ACCESS_KEY_ID": self.access_key, "AWS_SECRET_ACCESS_KEY": self.secret_key}

    @property
    def environment(self):
        return {"AWS_ENDPOINT_URL": self.endpoint, **self.credentials}

    @property
    def client(self):
        from minio import Minio

        keys = {"access_key": self.access_key, "secret_key": self.secret_key}
        return Minio(endpoint=f"127.0.0.1:{self.port}", secure=False, **keys)

    def create_bucket(self):
        """Create an empty bucket, and return its s3:// URL."""
        name = f"test-{secrets.token_hex(6)}"
        self.client.make_bucket(bucket_name=name)
        return f"s3://{name}"

    def create_bucket_user(self, bucket):
        """Create a user with access to only `bucket`, and return a MinioServer with its credentials."""
        from minio import MinioAdmin
        from minio.credentials import StaticProvider

        user = MinioServer(self.port, secrets.token_hex(8), secrets.token_hex(16))
        root_credentials, arn = (
            StaticProvider(self.access_key, self.secret_key),
            bucket.replace("s3://", "arn:aws:s3:::"),
        )
        actions = ["ListBucket", "GetBucketLocation", "GetObject", "PutObject", "DeleteObject"]
        actions = [f"s3:{action}" for action in [*actions, "AbortMultipartUpload"]]
        statement = {"Effect": "Allow", "Action": actions, "Resource": [arn, f"{arn}/*"]}
        admin = MinioAdmin(endpoint=f"127.0.0.1:{self.port}", credentials=root_credentials, secure=False)
        admin.user_add(user.access_key, user.secret_key)
        admin.policy_add(user.access_key, policy={"Version": "2012-10-17", "Statement": [statement]})
        admin.policy_set(user.access_key, user=user.access_key)
        return user


@contextmanager
def run_minio(home_directory):
    program = shutil.which("minio") or shutil.which("minio", path=INSTALL_DIRECTORY)
    assert program, "MinIO is not installed: run make services"
    server = MinioServer(find_free_port(), secrets.token_hex(8), secrets.token_hex(16))
    environment = {
        "MINIO_ROOT_USER": server.access_key,
        "MINIO_ROOT_PASSWORD": server.secret_key,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [
        program,
        "server",
        "--quiet",
        "--address",
        f"127.0.0.1:{server.port}",
        str(home_directory / "data"),
    ]
    with run_server_process(command, environment, home_directory, server.port, "/minio/health/cluster"):
        yield server
