"""Reconciles of a complete pipeline: stage order, idempotence, rebuilds and drift correction."""

import itertools
from contextlib import suppress
from datetime import timedelta

import pytest

from idsoperator.objects.metadata import RESCAN_ANNOTATION
from idsoperator.reconcile import reconcile_namespace
from tests.operator.fake_cluster import (
    ALL_STAGES,
    SPECS,
    STORAGE,
    FakeCluster,
    get_environment,
    get_pod_template,
    get_stage_request,
)


def get_names(bodies):
    return [body["metadata"]["name"] for body in bodies]


@pytest.mark.parametrize("order", list(itertools.permutations(SPECS)))
def test_each_stage_runs_once_for_any_apply_order(order):
    cluster, stages = FakeCluster(), []
    for kind in order:
        cluster.apply_resource(kind)
        stages += cluster.run_pipeline()
    assert stages == ALL_STAGES
    assert cluster.is_all_ready() and not cluster.get_workloads()


def test_crash_after_any_write_starts_no_stage_twice():
    class SimulatedOperatorCrash(Exception):
        pass

    class CrashingCluster(FakeCluster):
        """Raises SimulatedOperatorCrash at the second write of every reconcile."""

        def get(self, *arguments):
            self.remaining_writes = 1
            return super().get(*arguments)

        def __getattribute__(self, name):
            if name in {"create", "replace", "replace_status", "delete"}:
                self.remaining_writes -= 1
                if self.remaining_writes < 0:
                    raise SimulatedOperatorCrash
            return super().__getattribute__(name)

        def reconcile_until_stable(self, seconds=0):
            for _ in range(40):
                with suppress(SimulatedOperatorCrash):
                    return super().reconcile_until_stable()
            raise AssertionError("still crashing after 40 restarts")

    cluster = CrashingCluster()
    for kind in SPECS:
        cluster.apply_resource(kind)
    assert cluster.run_pipeline() == ALL_STAGES
    assert cluster.is_all_ready()


@pytest.mark.parametrize("kind", ["Job", "SparkApplication", "Pod", "ClusterModel"])
def test_stale_list_runs_no_stage_twice_and_reports_no_error(kind):
    class StaleListCluster(FakeCluster):
        """Returns lists of `kind` that are two reconciles old, except after a create conflict."""

        def __init__(self):
            super().__init__()
            self.delayed_lists, self.is_next_list_current = [[], []], False

        def create(self, body):
            self.is_next_list_current = (body["kind"], body["metadata"].get("name")) in self.objects
            super().create(body)

        def list(self, listed_kind, *arguments):
            if listed_kind.name != kind or self.is_next_list_current:
                self.is_next_list_current = False
                return super().list(listed_kind, *arguments)
            self.delayed_lists.append(super().list(listed_kind, *arguments))
            return self.delayed_lists.pop(0)

        def delete(self, body):
            with suppress(KeyError):
                super().delete(body)

        def reconcile_until_stable(self, seconds=0):
            for _ in range(8):
                self.now += timedelta(seconds=15)
                reconcile_namespace(self, self.config, "acme", lambda: self.now)

    cluster = StaleListCluster()
    for resource_kind in SPECS:
        cluster.apply_resource(resource_kind)
    assert cluster.run_pipeline() == ALL_STAGES and cluster.is_all_ready()
    assert not {"Refused", "Retrying"} & {event["reason"] for event in cluster.events}


def test_each_condition_transition_creates_one_event(ready_cluster):
    ready_cluster.reconcile_until_stable(seconds=3600)
    events = [event for event in ready_cluster.events if event["involvedObject"]["kind"] == "ClusterTree"]
    assert [event["reason"] for event in events] == ["Waiting", "Starting", "Training", "Ready"]


def test_operator_writes_only_status_of_user_resources(ready_cluster):
    ready_cluster.apply_resource("IDSDataset", seed=1, schedule="0 * * * *")
    ready_cluster.run_pipeline()
    assert {verb for verb, body in ready_cluster.writes if body["kind"] in SPECS} == {"status"}


def test_root_model_is_trained_first_and_is_parent_of_other_models(cluster):
    cluster.complete_workload(*cluster.get_workloads())
    cluster.complete_workload(*cluster.get_workloads())
    assert get_names(cluster.get_objects("ClusterModel")) == ["web-node-root"]
    assert cluster.get_condition("ClusterTree")[:2] == ("Reconciling", "Training")

    cluster.complete_workload(*cluster.get_workloads(), device="NVIDIA H100")
    tree_status = cluster.get_status("ClusterTree")
    root_artifact = cluster.get_status("ClusterModel", "web-node-root")["summary"]["artifact"]
    assert (tree_status["models"], tree_status["devices"]) == ("1/3", "NVIDIA H100")
    assert [get_stage_request(job)["parents"] for job in cluster.get_workloads()] == [
        [tree_status["summary"]["artifact"], root_artifact]
    ] * 2

    cluster.run_pipeline(stop_stage="detector")
    model_artifacts = [
        model["status"]["summary"]["artifact"] for model in cluster.get_objects("ClusterModel")
    ]
    assert get_stage_request(*cluster.get_workloads())["parents"] == [
        tree_status["summary"]["artifact"],
        *model_artifacts,
    ]


def test_idle_reconcile_performs_no_write(ready_cluster):
    ready_cluster.writes.clear()
    ready_cluster.reconcile_until_stable(seconds=86_400)
    assert ready_cluster.writes == []


@pytest.mark.parametrize(
    ("kind", "spec_change", "expected_stages"),
    [
        ("IDSDataset", {"seed": 1}, ALL_STAGES),
        ("IDSDataset", {"storage": STORAGE | {"url": "s3://acme/other"}}, ALL_STAGES),
        ("IDSDataset", {"storage": STORAGE | {"secretRef": {"name": "rotated"}}}, []),
        ("IDSDataset", {"spark": {"executors": 9}, "seed": 0}, []),
        ("IDSDataset", {"engine": "local", "deadline": 60, "schedule": "0 3 * * *"}, []),
        ("ClusterTree", {"modelTemplate": {"nodeSelector": {"pool": "a"}, "deadline": 60}}, []),
        ("ClusterTree", {"clusters": 2}, ALL_STAGES[1:]),
        ("ClusterTree", {"modelTemplate": {"epochs": 2}}, ALL_STAGES[2:]),
        ("ClusterTree", {"modelTemplate": {"gpus": 1}}, []),
        ("Detector", {"falsePositiveRate": 0.01}, ["detector"]),
        ("Detector", {"sinks": [{"url": "-"}]}, []),
    ],
)
def test_spec_change_rebuilds_only_dependent_stages(ready_cluster, kind, spec_change, expected_stages):
    ready_cluster.apply_resource(kind, **spec_change)
    if expected_stages:
        assert ready_cluster.get_condition("Detector")[0] == "Reconciling"
    assert ready_cluster.run_pipeline() == expected_stages
    assert ready_cluster.is_all_ready()


def test_rescan_with_unchanged_artifact_rebuilds_no_dependent(ready_cluster):
    ready_cluster.objects["IDSDataset", "web"]["metadata"]["annotations"] = {RESCAN_ANNOTATION: "monday"}
    ready_cluster.reconcile_until_stable()
    assert ready_cluster.run_pipeline() == ["dataset"]


def test_spec_change_deletes_superseded_workload(cluster):
    cluster.apply_resource("IDSDataset", seed=1)
    (application,) = cluster.get_workloads()
    assert get_stage_request(application)["dataset"]["seed"] == 1


def test_tree_with_fewer_nodes_deletes_obsolete_models(ready_cluster):
    ready_cluster.apply_resource("ClusterTree", maxDepth=0)
    ready_cluster.complete_workload(*ready_cluster.get_workloads(), modelNodes=["root"])
    assert get_names(ready_cluster.get_objects("ClusterModel")) == ["web-node-root"]


def test_detector_keeps_serving_when_parents_fail_or_are_deleted(ready_cluster):
    serving_version, (deployment,) = (
        ready_cluster.get_status("Detector")["serving"],
        ready_cluster.get_objects("Deployment"),
    )
    ready_cluster.apply_resource("IDSDataset", storage=STORAGE | {"url": "s3://acme/other"})
    ready_cluster.terminate_workload(
        *ready_cluster.get_workloads(), {"error": "a.pcap: truncated", "retryable": False}, code=3
    )
    condition, _, message = ready_cluster.get_condition("Detector")
    assert condition == "Stalled" and message.startswith("ClusterTree web: IDSDataset web: a.pcap: truncated")

    ready_cluster.remove_object(ready_cluster.objects["ClusterTree", "web"])
    ready_cluster.reconcile_until_stable()
    assert ready_cluster.get_condition("Detector")[1] == "ParentNotFound"
    assert ready_cluster.get_status("Detector")["serving"] == serving_version
    assert (
        ready_cluster.get_objects("Deployment") == [deployment] and deployment["metadata"]["generation"] == 1
    )


def test_detector_is_ready_only_after_rollout_completes(ready_cluster):
    ready_cluster.apply_resource("Detector", sinks=[{"url": "s3://acme/alerts/"}])
    assert ready_cluster.get_condition("Detector")[:2] == ("Reconciling", "Deploying")
    ready_cluster.complete_rollouts()
    assert ready_cluster.is_all_ready()
    assert (
        "s3://acme/alerts/"
        in get_environment(get_pod_template(*ready_cluster.get_objects("Deployment")))["IDSCORE_SERVICE"]
    )


def test_field_removed_from_desired_object_is_removed_from_child(ready_cluster):
    ready_cluster.config = ready_cluster.config.model_copy(update={"image_pull_secrets": ["registry"]})
    ready_cluster.reconcile_until_stable()
    assert "imagePullSecrets" in get_pod_template(*ready_cluster.get_objects("Deployment"))["spec"]
    ready_cluster.config = FakeCluster().config
    ready_cluster.reconcile_until_stable()
    assert "imagePullSecrets" not in get_pod_template(*ready_cluster.get_objects("Deployment"))["spec"]


def test_unmanaged_object_with_same_name_is_not_modified(cluster):
    unmanaged_service = cluster.add_object(
        {"kind": "Service", "metadata": {"name": "web-detector"}, "spec": {"unmanaged": True}}
    )
    cluster.run_pipeline()
    assert unmanaged_service["spec"] == {"unmanaged": True}
    assert cluster.get_condition("Detector")[1:] == (
        "Refused",
        "Cannot create Service web-detector: already exists",
    )


def test_no_object_is_created_in_non_tenant_namespace():
    cluster = FakeCluster()
    cluster.namespace["metadata"]["labels"] = {}
    cluster.apply_resource("IDSDataset")
    assert cluster.get_condition("IDSDataset")[1] == "NotATenant"
    assert {verb for verb, _ in cluster.writes} == {"status"}


def test_deleted_resource_gets_no_new_children(ready_cluster):
    ready_cluster.objects["Detector", "web"]["metadata"]["deletionTimestamp"] = ready_cluster.now.isoformat()
    ready_cluster.remove_object(*ready_cluster.get_objects("Deployment"))
    ready_cluster.reconcile_until_stable()
    assert not ready_cluster.get_objects("Deployment")


def test_cpu_training_warns_only_if_gpu_was_requested(ready_cluster):
    assert not [event for event in ready_cluster.events if event["type"] == "Warning"]
    ready_cluster.apply_resource("ClusterTree", modelTemplate={"gpus": 1, "seed": 1})
    ready_cluster.run_pipeline()
    assert "GPU was asked for and not found" in ready_cluster.get_condition("ClusterTree")[2]
    assert len([event for event in ready_cluster.events if event["type"] == "Warning"]) == 3


@pytest.mark.parametrize("edit", [{"nodeSelector": {"pool": "a"}}, {"deletionPolicy": "Delete"}])
def test_field_added_to_managed_model_is_reverted(ready_cluster, edit):
    model = ready_cluster.objects["ClusterModel", "web-node-root"]
    original_spec = model["spec"]
    model["spec"] = original_spec | edit
    ready_cluster.reconcile_until_stable()
    assert model["spec"] == original_spec and ready_cluster.is_all_ready()


def test_edits_to_service_selector_and_network_policy_are_reverted(ready_cluster):
    service, policy = (
        ready_cluster.objects["Service", "web-detector"],
        ready_cluster.objects["NetworkPolicy", "idscore"],
    )
    service["spec"]["selector"]["track"] = "none"
    policy["spec"]["ingress"] = [{}]
    ready_cluster.reconcile_until_stable()
    assert "track" not in service["spec"]["selector"] and "ingress" not in policy["spec"]
