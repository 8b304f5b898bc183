"""Progress bars, summaries and warnings on standard error."""

import functools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from idscore.progress import display_progress, track_progress
from idscore.storage.base import FileEntry

if TYPE_CHECKING:
    from idscore.records.read_statistics import ReadStatistics


class _PlainTextConsole(Console):
    """A console that prints labels and file names literally, without markup or terminal control codes."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text), **options)


console = _PlainTextConsole(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


@functools.cache
def register_compilation_notice() -> None:
    """Print a notice when numba first compiles a function, so that a first run does not appear to hang."""
    from numba.core import event

    class CompilationListener(event.Listener):
        def on_start(self, start_event: event.Event) -> None:
            if notice_lock.acquire(blocking=False):
                console.print("Compiling for this machine, which can take a minute. Later runs skip this.")

        def on_end(self, end_event: event.Event) -> None:
            pass

    notice_lock = threading.Lock()
    event.register("numba:compile", CompilationListener())


@contextmanager
def show_progress_bars() -> Iterator[None]:
    """Display progress bars until the block exits, if standard error is a terminal."""
    register_compilation_notice()
    if not console.is_terminal:
        yield
        return
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with display_progress(
        progress.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    ):
        yield


@contextmanager
def show_read_progress(entries: Sequence[FileEntry]) -> Iterator[Callable[[int], None]]:
    """Display a progress bar for reading `entries`, and yield a callback that takes a byte count."""
    with (
        show_progress_bars(),
        track_progress("Reading", sum(entry.size for entry in entries) or None) as advance,
    ):
        yield advance


def format_count(count: int, noun: str) -> str:
    """Return `count` with thousands separators, followed by `noun` in the singular or plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def print_warning(message: str) -> None:
    """Print `message` as a warning on standard error."""
    console.print(f"Warning: {message}", style="yellow")


def print_read_statistics(statistics: ReadStatistics) -> None:
    """Print the file, packet and record counts, skip reasons, excluded columns and warnings."""
    packet_summary = f", {format_count(statistics.packet_count, 'packet')}" if statistics.packet_count else ""
    console.print(
        f"Read {format_count(statistics.file_count, 'file')}{packet_summary}: "
        f"{format_count(statistics.record_count, 'record')}."
    )
    for reason, count in sorted(statistics.skipped.items()):
        console.print(f"  Not used: {count:,} {reason}.")
    if statistics.excluded_columns:
        console.print(f"  Kept from models: {', '.join(sorted(statistics.excluded_columns))}.")
    for warning in statistics.warnings:
        print_warning(warning)
