"""Garbage collector control that shortens the start-up of commands."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector for a block of imports, then freeze the objects that exist.

    Imports create many objects and little garbage. Collecting during them takes a fifth of the start-up time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
