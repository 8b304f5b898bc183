"""Snapshots of the state that decoders, enrichers and detectors carry from one batch to the next."""

import io
from collections.abc import Iterable

import numpy as np

type Arrays = dict[str, np.ndarray]


class StatefulComponent:
    """A part of a stream's processing whose state a checkpoint stores. The default has no state."""

    snapshot_key = ""
    """The prefix of its arrays in a snapshot. It is stored, so it must be unique and must not change."""

    def take_snapshot(self) -> Arrays:
        """Return the state as named arrays."""
        return {}

    def restore(self, snapshot: Arrays) -> None:
        """Load a non-empty result of `take_snapshot` into a new instance."""


def collect_snapshots(components: Iterable[StatefulComponent]) -> Arrays:
    """Return the arrays of all components, each name prefixed with its component's key."""
    return {
        f"{component.snapshot_key}.{name}": array
        for component in components
        for name, array in component.take_snapshot().items()
    }


def restore_snapshots(components: Iterable[StatefulComponent], arrays: Arrays) -> None:
    """Pass each component its part of a result of `collect_snapshots`, if it has one."""
    for component in components:
        prefix = f"{component.snapshot_key}."
        if names := [name for name in arrays if name.startswith(prefix)]:
            component.restore({name.removeprefix(prefix): arrays[name] for name in names})


def serialize_arrays(arrays: Arrays) -> bytes:
    output = io.BytesIO()
    np.savez(output, allow_pickle=False, **arrays)
    return output.getvalue()


def deserialize_arrays(data: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(data), allow_pickle=False))
