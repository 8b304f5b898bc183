"""A fake of the Kubeflow Spark Operator, whose image cannot be pulled here. For tests only.

Like the real one, it turns each SparkApplication into a real `spark-submit` in cluster mode and reports
the driver's state. It has no webhook, and rejects any field that it cannot translate.
"""

import gzip
import json
import os
import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pyspark

from tests.cluster.kubectl import get_state_directory, run_client, run_kubectl

ACCOUNT = "spark-operator-stand-in"
STATES = {"Pending": "SUBMITTED", "Running": "RUNNING", "Succeeded": "COMPLETED", "Failed": "FAILED"}
SETTINGS = {
    "image": "spark.kubernetes.container.image",
    "imagePullPolicy": "spark.kubernetes.container.image.pullPolicy",
}
ROLE_SETTINGS = {
    "cores": "spark.{}.cores",
    "coreRequest": "spark.kubernetes.{}.request.cores",
    "memory": "spark.{}.memory",
    "memoryOverhead": "spark.{}.memoryOverhead",
    "instances": "spark.{}.instances",
    "serviceAccount": "spark.kubernetes.authenticate.{}.serviceAccountName",
}


def install_crd(shared_directory):
    crd = gzip.decompress((shared_directory / "schemas/sparkapplications.crd.yaml.gz").read_bytes()).decode()
    run_kubectl("apply", "--server-side", "--filename=-", stdin=crd)


def _get_driver_name(application):
    return f"{application['metadata']['name']}-driver"


def _build_submit_arguments(application, directory):
    metadata, spec = application["metadata"], dict(application["spec"])
    assert (spec.pop("type"), spec.pop("restartPolicy")) == ("Python", {"type": "Never"})
    assert spec.pop("sparkVersion").split(".")[:2] == pyspark.__version__.split(".")[:2]
    mode, main_file = spec.pop("mode"), spec.pop("mainApplicationFile")
    conf = {
        "spark.kubernetes.namespace": metadata["namespace"],
        "spark.kubernetes.driver.pod.name": _get_driver_name(application),
        "spark.kubernetes.submission.waitAppCompletion": "false",
        "spark.kubernetes.authenticate.submission.oauthTokenFile": directory / "token",
        "spark.kubernetes.authenticate.submission.caCertFile": get_state_directory() / "pki/ca.crt",
        **spec.pop("sparkConf"),
    }
    for role in ("driver", "executor"):
        fields = dict(spec.pop(role))
        template = fields.pop("template")
        if role == "driver":
            owner = {key: (application | metadata)[key] for key in ("apiVersion", "kind", "name", "uid")}
            template["metadata"]["ownerReferences"] = [owner]
        (directory / role).write_text(json.dumps({"apiVersion": "v1", "kind": "Pod", **template}))
        conf[f"spark.kubernetes.{role}.podTemplateFile"] = directory / role
        conf[f"spark.kubernetes.{role}.podTemplateContainerName"] = f"spark-kubernetes-{role}"
        labels = metadata["labels"] | fields.pop("labels")
        conf |= {f"spark.kubernetes.{role}.label.{key}": value for key, value in labels.items()}
        conf |= {ROLE_SETTINGS[key].format(role): value for key, value in fields.items()}
    conf |= {SETTINGS[key]: value for key, value in spec.items()}
    options = [argument for key, value in conf.items() for argument in ("--conf", f"{key}={value}")]
    master = "k8s://https://127.0.0.1:6443"
    return ["--master", master, "--deploy-mode", mode, "--name", metadata["name"], *options, main_file]


def _submit_application(application, directory):
    home = Path(pyspark.__file__).parent
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "KUBECONFIG": os.devnull,
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SUBMIT_OPTS": "-XX:TieredStopAtLevel=1",
    }
    try:
        command = [home / "bin/spark-submit", *_build_submit_arguments(application, directory)]
    except (AssertionError, KeyError) as error:
        return {"state": "FAILED", "errorMessage": f"unsupported SparkApplication spec: {error!r}"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    return {"state": "FAILED", "errorMessage": result.stderr} if result.returncode else {"state": "SUBMITTED"}


def _reconcile_application(application, directory):
    name, namespace = application["metadata"]["name"], application["metadata"]["namespace"]
    old_state = application.get("status", {}).get("applicationState")
    if old_state is None:
        new_state = _submit_application(application, directory)
    elif old_state["state"] in {"COMPLETED", "FAILED"}:
        return
    else:
        driver = [
            "pod",
            _get_driver_name(application),
            "--ignore-not-found",
            "--output=jsonpath={.status.phase}",
        ]
        new_state = {"state": STATES.get(run_kubectl("-n", namespace, "get", *driver), "FAILED")}
    if new_state != old_state:
        status = {"applicationState": new_state, "driverInfo": {"podName": _get_driver_name(application)}}
        if new_state["state"] in {"COMPLETED", "FAILED"}:
            status["terminationTime"] = datetime.now(UTC).isoformat(timespec="seconds")
        patch = ["--subresource=status", "--type=merge", "--patch", json.dumps({"status": status})]
        run_client("kubectl", "-n", namespace, "patch", "sparkapplication", name, *patch, check=False)


@contextmanager
def run_fake_spark_operator(directory):
    def run_control_loop():
        while not stop_event.wait(2):
            result = run_client("kubectl", "get", "sparkapplications", "-A", "--output=json", check=False)
            for application in json.loads(result.stdout)["items"] if result.returncode == 0 else []:
                _reconcile_application(application, directory)

    run_kubectl("create", "serviceaccount", ACCOUNT)
    run_kubectl(
        "create", "clusterrolebinding", ACCOUNT, "--clusterrole=edit", f"--serviceaccount=default:{ACCOUNT}"
    )
    (directory / "token").write_text(run_kubectl("create", "token", ACCOUNT, "--duration=2h"))
    stop_event = threading.Event()
    thread = threading.Thread(target=run_control_loop)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        run_kubectl("delete", "serviceaccount,clusterrolebinding", ACCOUNT)
