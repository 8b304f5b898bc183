"""When the operator starts garbage collection (GC), the request that it sends, and deletionPolicy: Delete."""

from idsoperator.planning.deletion import FINALIZER
from tests.operator.fake_cluster import SPECS, get_pod_template, get_stage, get_stage_request

GC_RESULT = {"artifacts": 3, "bytes": 2000, "shared": 0}


def get_uid(cluster, kind):
    return cluster.objects[kind, "web"]["metadata"]["uid"]


def get_manifest_key(cluster, kind):
    return cluster.get_status(kind)["summary"]["artifact"]


def get_prefix(manifest_key):
    return manifest_key.rpartition("/")[0]


def rebuild_pipeline(cluster, **fields):
    cluster.apply_resource("IDSDataset", seed=7, **fields)
    cluster.run_pipeline()
    cluster.reconcile_until_stable(60)


def mark_deleted(cluster, *kinds):
    for kind in kinds:
        cluster.objects[kind, "web"]["metadata"]["deletionTimestamp"] = cluster.now.isoformat()
    cluster.reconcile_until_stable()


def test_idle_pipeline_after_first_build_has_no_garbage_collection_or_finalizer(ready_cluster):
    write_count = len(ready_cluster.writes)
    ready_cluster.reconcile_until_stable(86_400)
    assert len(ready_cluster.writes) == write_count and not ready_cluster.get_gc_jobs()
    assert not any(verb == "patch" for verb, _ in ready_cluster.writes)


def test_model_job_claims_artifacts_with_tree_uid(cluster):
    cluster.run_pipeline(stop_stage="model")
    assert (
        get_stage_request(cluster.get_workloads()[0])["claim"]
        == f"{get_uid(cluster, 'ClusterTree')}.{int(cluster.now.timestamp())}"
    )


def test_rebuild_starts_one_garbage_collection_that_retains_referenced_artifacts(ready_cluster):
    old_keys = {kind: get_manifest_key(ready_cluster, kind) for kind in SPECS}
    rebuild_pipeline(ready_cluster)
    (job,) = ready_cluster.get_gc_jobs()
    gc_request = get_stage_request(job)["sweep"]
    assert gc_request["owners"] == sorted(get_uid(ready_cluster, kind) for kind in SPECS)
    assert gc_request["before"] == ready_cluster.now.timestamp()
    assert {
        get_prefix(old_keys["Detector"]),
        *(get_prefix(get_manifest_key(ready_cluster, kind)) for kind in SPECS),
    } < set(gc_request["keep"])
    assert len(gc_request["keep"]) == 7 and get_prefix(old_keys["IDSDataset"]) not in gc_request["keep"]
    assert gc_request["lineages"] == [
        get_manifest_key(ready_cluster, "Detector"),
        get_manifest_key(ready_cluster, "ClusterTree"),
    ]
    ready_cluster.terminate_workload(job, GC_RESULT)
    ready_cluster.reconcile_until_stable(86_400)
    assert ready_cluster.get_status("IDSDataset")["retention"] == {
        "message": "Removed 3 artifacts, 2,000 bytes in all."
    }
    assert not ready_cluster.get_gc_jobs() and ready_cluster.is_all_ready()


def test_garbage_collection_retains_lineages_of_held_back_and_serving_models(ready_cluster):
    serving_key = get_manifest_key(ready_cluster, "Detector")
    ready_cluster.apply_resource("IDSDataset", seed=7)
    ready_cluster.run_pipeline(stop_stage="detector")
    ready_cluster.reconcile_until_stable(3600)
    assert not ready_cluster.get_gc_jobs()
    ready_cluster.complete_workload(ready_cluster.get_workloads()[0], passed=False)
    ready_cluster.reconcile_until_stable(60)
    assert {serving_key, get_manifest_key(ready_cluster, "Detector")} < set(
        get_stage_request(ready_cluster.get_gc_jobs()[0])["sweep"]["lineages"]
    )


def test_new_build_cancels_garbage_collection_and_claims_after_its_cutoff(ready_cluster):
    rebuild_pipeline(ready_cluster)
    cutoff_time = get_stage_request(ready_cluster.get_gc_jobs()[0])["sweep"]["before"]
    ready_cluster.apply_resource("IDSDataset")
    assert not ready_cluster.get_gc_jobs()
    assert int(get_stage_request(ready_cluster.get_workloads()[0])["claim"].partition(".")[2]) >= cutoff_time


def test_failed_garbage_collection_is_reported_and_resources_stay_ready(ready_cluster):
    rebuild_pipeline(ready_cluster)
    ready_cluster.terminate_workload(
        ready_cluster.get_gc_jobs()[0], {"error": "access denied", "retryable": False}, code=3
    )
    assert ready_cluster.get_status("IDSDataset")["retention"]["message"].startswith("Failed: access denied")
    assert ready_cluster.is_all_ready()


def test_oom_killed_garbage_collection_names_memory_limit_and_restarts_when_it_is_raised(ready_cluster):
    rebuild_pipeline(ready_cluster)
    ready_cluster.terminate_workload(ready_cluster.get_gc_jobs()[0], "", code=137, reason="OOMKilled")
    message = ready_cluster.get_status("IDSDataset")["retention"]["message"]
    assert "limits.idscore.dev/sweepMemory" in message and "spec" not in message
    ready_cluster.namespace["metadata"]["annotations"] = {"limits.idscore.dev/sweepMemory": "2Gi"}
    ready_cluster.reconcile_until_stable()
    (job,) = ready_cluster.get_gc_jobs()
    assert get_pod_template(job)["spec"]["containers"][0]["resources"]["limits"]["memory"] == "2Gi"


def rebuild_with_second_tree(cluster, container_state):
    """Rebuild the pipeline, and leave a second tree rebuilding with a pod in `container_state`."""
    cluster.apply_resource("ClusterTree", "other", seed=1)
    cluster.run_pipeline()
    cluster.apply_resource("IDSDataset", seed=7)
    cluster.run_pipeline()
    cluster.apply_resource("ClusterTree", "other", seed=2)
    cluster.start_pod(cluster.get_workloads()[0], container_state)
    cluster.reconcile_until_stable()


def test_garbage_collection_starts_after_blocked_timeout_and_retains_inputs_of_blocked_run(ready_cluster):
    rebuild_with_second_tree(ready_cluster, {"waiting": {"reason": "ImagePullBackOff"}})
    ready_cluster.reconcile_until_stable(299)
    assert not ready_cluster.get_gc_jobs()
    ready_cluster.reconcile_until_stable(1)
    gc_request = get_stage_request(ready_cluster.get_gc_jobs()[0])["sweep"]
    assert gc_request["owners"] == sorted(get_uid(ready_cluster, kind) for kind in SPECS)
    assert {
        get_prefix(parent) for parent in get_stage_request(ready_cluster.get_workloads()[0])["parents"]
    } < set(gc_request["keep"])
    ready_cluster.start_pod(ready_cluster.get_workloads()[0], {"running": {}})
    ready_cluster.reconcile_until_stable()
    assert not ready_cluster.get_gc_jobs()


def test_delayed_garbage_collection_reports_blocking_resource(ready_cluster):
    rebuild_with_second_tree(ready_cluster, {"running": {}})
    ready_cluster.reconcile_until_stable(300)
    assert "waiting for ClusterTree other" in ready_cluster.get_status("IDSDataset")["retention"]["message"]
    ready_cluster.run_pipeline()
    ready_cluster.reconcile_until_stable(60)
    assert (
        ready_cluster.get_gc_jobs() and "message" not in ready_cluster.get_status("IDSDataset")["retention"]
    )


def test_overdue_scan_waits_for_pending_garbage_collection(ready_cluster):
    ready_cluster.apply_resource("IDSDataset", seed=7, schedule="0 * * * *")
    ready_cluster.run_pipeline(stop_stage="detector")
    ready_cluster.reconcile_until_stable(7200)
    ready_cluster.complete_workload(ready_cluster.get_workloads()[0])
    ready_cluster.complete_rollouts()
    ready_cluster.reconcile_until_stable(60)
    ready_cluster.terminate_workload(ready_cluster.get_gc_jobs()[0], GC_RESULT)
    assert "dataset" in get_stage_request(ready_cluster.get_workloads()[0])


def test_pending_garbage_collection_of_suspended_resource_does_not_delay_scan(ready_cluster):
    ready_cluster.apply_resource("IDSDataset", seed=7, schedule="0 * * * *")
    ready_cluster.run_pipeline()
    ready_cluster.apply_resource("Detector", suspend=True, falsePositiveRate=0.01)
    ready_cluster.reconcile_until_stable(60)
    ready_cluster.terminate_workload(ready_cluster.get_gc_jobs()[0], GC_RESULT)
    assert "pendingSince" in ready_cluster.get_status("Detector")["retention"]
    ready_cluster.reconcile_until_stable(3600)
    assert [get_stage(workload) for workload in ready_cluster.get_workloads()] == ["dataset"]


def test_running_pod_stalls_deletion_and_is_named_in_message(ready_cluster):
    ready_cluster.apply_resource("Detector", deletionPolicy="Delete")
    (pod,) = ready_cluster.get_objects("Pod")
    pod["metadata"]["ownerReferences"] = []  # Outlives its Deployment, as on a dead node.
    mark_deleted(ready_cluster, "Detector")
    ready_cluster.reconcile_until_stable(300)
    condition, reason, message = ready_cluster.get_condition("Detector")
    assert (condition, reason) == ("Stalled", "Deleting") and pod["metadata"]["name"] in message
    ready_cluster.remove_object(pod)
    ready_cluster.reconcile_until_stable()
    assert ready_cluster.get_gc_jobs()


def test_delete_policy_stops_detector_then_collects_garbage_then_removes_finalizer(ready_cluster):
    ready_cluster.apply_resource("Detector", deletionPolicy="Delete")
    assert ready_cluster.objects["Detector", "web"]["metadata"]["finalizers"] == [FINALIZER]
    assert not ready_cluster.get_workloads()
    bundle_key = get_manifest_key(ready_cluster, "Detector")
    mark_deleted(ready_cluster, "Detector")
    gc_request = get_stage_request(ready_cluster.get_gc_jobs()[0])["sweep"]
    assert not ready_cluster.get_objects("Deployment")
    assert (
        gc_request["owners"] == [get_uid(ready_cluster, "Detector")]
        and get_prefix(bundle_key) not in gc_request["keep"]
    )
    ready_cluster.terminate_workload(ready_cluster.get_gc_jobs()[0], GC_RESULT)
    assert not ready_cluster.get_objects("Detector")


def test_deleting_tree_retains_lineage_of_serving_detector(ready_cluster):
    ready_cluster.apply_resource("ClusterTree", deletionPolicy="Delete")
    mark_deleted(ready_cluster, "ClusterTree")
    assert not ready_cluster.get_objects("ClusterModel") and ready_cluster.get_objects("Deployment")
    assert get_stage_request(ready_cluster.get_gc_jobs()[0])["sweep"]["lineages"] == [
        get_manifest_key(ready_cluster, "Detector")
    ]


def test_deleting_entire_pipeline_retains_no_artifact(ready_cluster):
    for kind in SPECS:
        ready_cluster.apply_resource(kind, deletionPolicy="Delete")
    mark_deleted(ready_cluster, *SPECS)
    for _ in SPECS:
        assert not get_stage_request(ready_cluster.get_gc_jobs()[0])["sweep"]["keep"]
        ready_cluster.terminate_workload(ready_cluster.get_gc_jobs()[0], GC_RESULT)
    assert not any(map(ready_cluster.get_objects, SPECS))


def test_failed_deletion_is_reported_and_retain_policy_removes_finalizer(ready_cluster):
    ready_cluster.apply_resource("IDSDataset", deletionPolicy="Delete")
    mark_deleted(ready_cluster, "IDSDataset")
    ready_cluster.terminate_workload(
        ready_cluster.get_gc_jobs()[0], {"error": "access denied", "retryable": False}, code=3
    )
    assert ready_cluster.get_condition("IDSDataset")[1] == "DeletionFailed"
    ready_cluster.apply_resource("IDSDataset")
    assert not ready_cluster.get_objects("IDSDataset")


def test_finalizer_is_removed_in_terminating_namespace(ready_cluster):
    ready_cluster.apply_resource("IDSDataset", deletionPolicy="Delete")
    ready_cluster.namespace["metadata"]["deletionTimestamp"] = ready_cluster.now.isoformat()
    mark_deleted(ready_cluster, "IDSDataset")
    assert not ready_cluster.get_objects("IDSDataset") and not ready_cluster.get_gc_jobs()
