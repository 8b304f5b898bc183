from threading import Event, Timer
from unittest.mock import patch

import pytest

from idscore.engines.local import LocalEngine
from idscore.errors import InputError
from idscore.storage.filesystem import FilesystemBackend
from idscore.storage.router import Storage

TIMEOUT_SECONDS = 30


def run_with_failing_task(task, started_event):
    """Run `task` concurrently with a task that raises InputError once `started_event` is set."""

    def run_step(index):
        if index:
            return task()
        started_event.wait(TIMEOUT_SECONDS)
        raise InputError("damaged")

    with pytest.raises(InputError, match="damaged"):
        LocalEngine(2).map("", run_step, [0, 1])


@pytest.mark.parametrize("is_nested", [False, True])
def test_task_still_running_after_map_fails_cannot_write(tmp_path, is_nested):
    started_event, failed_event, finished_event = Event(), Event(), Event()

    def write_chunk(_=None):
        started_event.set()
        failed_event.wait(TIMEOUT_SECONDS)
        try:
            Storage().write(f"{tmp_path}/store/chunk", b"payload")
        finally:
            finished_event.set()

    task = (lambda: LocalEngine(1).map("", write_chunk, [0])) if is_nested else write_chunk
    run_with_failing_task(task, started_event)
    failed_event.set()
    assert finished_event.wait(TIMEOUT_SECONDS) and not list(tmp_path.iterdir())
    LocalEngine(1).map("", write_chunk, [0])
    assert (tmp_path / "store/chunk").exists()


def test_failed_map_waits_for_write_in_progress():
    started_event, release_event, written_urls = Event(), Event(), []

    def write_with_delay(self, url, data):
        Timer(0.2, release_event.set).start()
        started_event.set()
        release_event.wait(TIMEOUT_SECONDS)
        written_urls.append(url)

    with patch.object(FilesystemBackend, "write", write_with_delay):
        run_with_failing_task(lambda: Storage().write("chunk", b""), started_event)
    assert written_urls == ["chunk"]
