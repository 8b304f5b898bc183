"""A real Spark driver outside the cluster, with a driver's token. Its executors are unschedulable."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from tests.cluster.kubectl import get_state_directory

PROGRAM = """
import json, sys
from pyspark import SparkConf, SparkContext
with SparkContext(conf=SparkConf().setAll(json.loads(sys.argv[1]).items())):
    sys.stdin.read()
"""


@contextmanager
def run_spark_driver(namespace, application, directory):
    """Yield the driver process for `application`. Its log is written to `directory`/log."""
    spec = application["spec"]
    driver, executor = spec["driver"], spec["executor"]
    (directory / "token").write_text(namespace.run_kubectl("create", "token", driver["serviceAccount"]))
    (directory / "executor").write_text(
        json.dumps({"apiVersion": "v1", "kind": "Pod", **executor["template"]})
    )
    kubernetes = {
        "namespace": namespace.name,
        "container.image": spec["image"],
        "authenticate.oauthTokenFile": str(directory / "token"),
        "authenticate.caCertFile": str(get_state_directory() / "pki/ca.crt"),
        "authenticate.driver.serviceAccountName": driver["serviceAccount"],
        "authenticate.executor.serviceAccountName": executor["serviceAccount"],
        "executor.podTemplateFile": str(directory / "executor"),
        "executor.podTemplateContainerName": "spark-kubernetes-executor",
        "executor.node.selector.no-such-label": "true",
    }
    conf = spec["sparkConf"] | {f"spark.kubernetes.{key}": value for key, value in kubernetes.items()}
    conf |= {
        "spark.master": "k8s://https://127.0.0.1:6443",
        "spark.app.name": "admission",
        "spark.executor.instances": "1",
        "spark.scheduler.minRegisteredResourcesRatio": "0",
    }
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "KUBECONFIG": os.devnull,
        "SPARK_LOCAL_IP": "127.0.0.1",
        # This process is outside the cluster's cgroup namespace, which breaks JVM container detection.
        "SPARK_SUBMIT_OPTS": "-XX:TieredStopAtLevel=1 -XX:-UseContainerSupport",
    }
    command = [sys.executable, "-c", PROGRAM, json.dumps(conf)]
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log) as process,
    ):
        yield process
