"""Progress reporting for long steps. The library reports progress, and only the CLI displays it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_displays: list[Progress] = []


@contextmanager
def display_progress(display: Progress) -> Iterator[None]:
    """Render the progress of every `track_progress` call on `display` until the block exits."""
    _displays.append(display)
    try:
        with display:
            yield
    finally:
        _displays.pop()


@contextmanager
def track_progress(description: str, total: float | None) -> Iterator[Callable[[int], None]]:
    """Yield a callback that adds a completed amount of work to the progress bar `description`.

    `total` is the total amount, or None if unknown. The callback does nothing if no display is active.
    """
    if not _displays:
        yield lambda amount: None
        return
    display = _displays[-1]
    task = display.add_task(description, total=total)
    try:
        yield lambda amount: display.advance(task, amount)
    finally:
        display.remove_task(task)
