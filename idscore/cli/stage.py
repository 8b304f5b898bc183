"""The hidden `idscore stage` command, which the operator's pods run."""

import os
import signal
import sys
import threading

from idscore.cli.termination_message import report_failure_and_exit, write_termination_message

CHECKPOINT_GRACE_SECONDS = 5


def _checkpoint_and_exit(signal_number: int, frame: object) -> None:
    """Ask running training loops to write a checkpoint, and exit after CHECKPOINT_GRACE_SECONDS.

    Writes are atomic, so the exit cannot leave a partial checkpoint.
    """
    from idscore.models.checkpoints import shutdown_requested

    shutdown_requested.set()
    timer = threading.Timer(CHECKPOINT_GRACE_SECONDS, os._exit, [128 + signal_number])
    timer.daemon = True
    timer.start()


def execute_stage() -> None:
    """Run the stage in $IDSCORE_WORK, and write the result to the pod's termination message."""
    import json

    from idscore.api.stage_request import STAGE_REQUEST_VARIABLE, StageRequest
    from idscore.retention.garbage_collection import collect_garbage
    from idscore.stages.pipeline import open_repository
    from idscore.stages.pod_runner import build_stage_result, run_stage

    with report_failure_and_exit():
        request = StageRequest.model_validate_json(os.environ[STAGE_REQUEST_VARIABLE])
        if request.sweep:
            write_termination_message(
                collect_garbage(request.sweep, open_repository(request.storage)).model_dump_json()
            )
            return
        if request.model:
            signal.signal(signal.SIGTERM, _checkpoint_and_exit)
        artifact = run_stage(request)
        summary = build_stage_result(request, artifact)
    write_termination_message(json.dumps(summary, ensure_ascii=False, separators=(",", ":")))
    print(f"{'Found' if artifact.reused else 'Built'} {artifact.url}", file=sys.stderr)
