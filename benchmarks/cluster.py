"""Applies a dataset, a tree and a Detector on the test node, and prints the wall time until each is Ready.

The specs are the defaults, except for CPU requests that fit the pods on two cores. The captures come from
benchmarks.scale, in a MinIO on the same machine. Spark's pods are real, and a fake operator submits them.
"""

import argparse
import os
import secrets
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.scale import FLOW_COUNT, prepare_captures
from tests.cluster.conftest import ClusterBucket, create_namespace, forward_port
from tests.cluster.fake_spark_operator import install_crd, run_fake_spark_operator
from tests.cluster.kubectl import REPOSITORY, NamespaceClient, get_condition, run_client, run_kubectl
from tests.cluster.manual import run_manual_block
from tests.storage.minio_server import run_minio

NAME = "scale"
ENGINES = {"local": {"resources": {"cpu": "1500m"}}, "spark": {"spark": {"cpu": "500m"}}}


def wait_for_ready(tenant: NamespaceClient, resource: str) -> None:
    """Block until `resource` is Ready. `kubectl wait` uses a watch, so it takes no CPU from the pods."""
    wait_arguments = ["--namespace", tenant.name, "wait", "--for=condition=Ready", "--timeout=20s", resource]
    while run_client("kubectl", *wait_arguments, check=False).returncode:
        if get_condition({"status": {}} | tenant.get(resource), "Stalled").get("status") == "True":
            raise SystemExit(tenant.describe())


def measure_pipeline(
    tenant: NamespaceClient, store: ClusterBucket, sources: list[dict[str, str]], engine: str
) -> None:
    """Apply the three resources and print the wall time until each is Ready."""
    engine_settings, parent = {"engine": engine, **ENGINES[engine]}, {"name": NAME}
    template = {"resources": {"cpu": "800m"}}
    start_time = previous_time = time.monotonic()
    resources = [
        tenant.apply("IDSDataset", NAME, storage=store.to_storage_spec(), sources=sources, **engine_settings),
        tenant.apply("ClusterTree", NAME, datasetRef=parent, modelTemplate=template, **engine_settings),
        tenant.apply("Detector", NAME, treeRef=parent),
    ]
    print("| Resource | Ready after | Since the one before |\n|---|---|---|")
    for resource in resources:
        wait_for_ready(tenant, resource)
        now = time.monotonic()
        print(
            f"| {resource.partition('/')[0]} | {now - start_time:.0f} s | {now - previous_time:.0f} s |",
            flush=True,
        )
        previous_time = now
    print(f"\n{tenant.run_kubectl('get', 'idscore')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help=f"1 is {FLOW_COUNT:,} flows.")
    parser.add_argument("--engine", choices=ENGINES, default="local", help="Of the dataset and the tree.")
    options = parser.parse_args()
    captures = prepare_captures(options.size)
    if run_client("helm", "status", "idscore", "--namespace=idscore-system", check=False).returncode:
        run_manual_block("docs/kubernetes.md", "helm install")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        minio = stack.enter_context(run_minio(directory))
        if options.engine == "spark":
            install_crd(REPOSITORY.parent / "shared")
            stack.enter_context(run_fake_spark_operator(directory))
        store = ClusterBucket(minio.create_bucket(), f"http://{forward_port(minio.port)}", minio.credentials)
        for path in captures:
            minio.client.fput_object(
                bucket_name=store.bucket.removeprefix("s3://"), object_name=path.name, file_path=str(path)
            )
        tenant = create_namespace(f"bench-{secrets.token_hex(3)}")
        stack.callback(run_kubectl, "delete", "namespace", tenant.name)
        run_kubectl("label", "namespace", tenant.name, "idscore.dev/tenant=true")
        tenant.create_secret("store", store.credentials)
        gigabytes = sum(path.stat().st_size for path in captures) / 1e9
        print(f"{gigabytes:.2f} GB of captures, the engine {options.engine}, {os.cpu_count()} cores.\n")
        sources = [{"url": f"{store.bucket}/{path.name}", "label": path.stem} for path in captures]
        measure_pipeline(tenant, store, sources, options.engine)


if __name__ == "__main__":
    main()
