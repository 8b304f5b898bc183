"""Conversion of the Python API's inputs to paths and in-memory tables. pandas is never imported."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeGuard

import pyarrow as pa

from idscore.errors import InputError
from idscore.ingest.sources.listing import InMemoryTable


class ArrowStream(Protocol):
    """An object with Arrow's C stream interface, such as a Table, a RecordBatch or a pandas DataFrame."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class _DataFrame(Protocol):
    """The attributes that identify a pandas DataFrame to a type checker."""

    @property
    def index(self) -> Any: ...
    @property
    def iloc(self) -> Any: ...


type PathInput = str | os.PathLike[str]
type InputData = PathInput | ArrowStream | Sequence[PathInput | ArrowStream]
type LabelledData = InputData | Mapping[str, InputData]


def convert_path_to_url(path: PathInput) -> str:
    """Return `path` as a string, with ~ expanded. Raise InputError if it is empty."""
    if not (url := os.fspath(path)):
        raise InputError("a path is empty")
    return os.path.expanduser(url)


def is_dataframe(data: object) -> TypeGuard[_DataFrame]:
    """Return True if `data` is a pandas DataFrame, without importing pandas."""
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def _convert_series(series: Any) -> pa.Array:
    # read_csv mixes numbers and strings in a column if it inferred the wrong type from the first rows.
    # Such a column is converted to strings, as it was in the file.
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(series, from_pandas=True)
    return pa.array(series.astype("string"), from_pandas=True)


def _convert_dataframe(frame: Any) -> pa.Table:
    """Convert `frame` to a table. Named index levels become columns, and unnamed levels are dropped."""
    index = frame.index
    index_names = [name for name in index.names if name is not None and name not in frame.columns]
    columns = [*frame.items(), *((name, index.get_level_values(name)) for name in index_names)]
    return pa.table([_convert_series(series) for _, series in columns], [str(name) for name, _ in columns])


def _convert_input(data: Any, name: str) -> str | InMemoryTable:
    """Return the URL of a path, or an InMemoryTable called `name` for a table."""
    if isinstance(data, str | os.PathLike):
        return convert_path_to_url(data)
    if not hasattr(data, "__arrow_c_stream__"):
        raise InputError(f"expected a path, an Arrow table or a DataFrame, not {type(data).__name__}")
    try:
        return InMemoryTable(
            name, 0, "", 0.0, _convert_dataframe(data) if is_dataframe(data) else pa.table(data)
        )
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        # The exception's message is omitted, because it could quote a payload.
        raise InputError(f"{name}: cannot be converted to an Arrow table ({type(error).__name__})") from error


def _to_list(data: object) -> list[object]:
    return list(data) if isinstance(data, list | tuple) else [data]


def convert_labelled_inputs(data: LabelledData) -> list[tuple[str | None, str | InMemoryTable]]:
    """Return a (label, input) pair for each input. The label is None unless `data` is a mapping."""
    if isinstance(data, Mapping) and not all(isinstance(label, str) and label.strip() for label in data):
        raise InputError("each label must be a non-empty string, such as 'benign'")
    groups = data.items() if isinstance(data, Mapping) else [(None, data)]
    if not (pairs := [(label, item) for label, group in groups for item in _to_list(group)]):
        raise InputError("`data` is empty; expected at least one input")
    names = ["the table"] if len(pairs) == 1 else [f"table {index + 1}" for index in range(len(pairs))]
    return [(label, _convert_input(item, name)) for (label, item), name in zip(pairs, names, strict=True)]


def convert_unlabelled_inputs(data: InputData) -> list[str | InMemoryTable]:
    """Return a URL or an InMemoryTable for each input in `data`."""
    return [item for _, item in convert_labelled_inputs(_to_list(data))]  # type: ignore[arg-type]
