"""The interface between the file formats and the table reader: named columns of unparsed cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from idscore.api.sources import TableLayout

SAMPLE_ROWS = 2000

type ColumnSelection = dict[int, bool]
"""Maps the header index of each column to read to whether the column is numeric."""


@dataclass(frozen=True)
class CellBatch:
    """The cells of consecutive rows."""

    columns: dict[int, pa.Array]
    """Keyed by header index."""
    line_numbers: np.ndarray
    """The 1-based line or row number of each row in its file, for error messages."""


@dataclass(frozen=True)
class RawTable:
    """An open table whose header and layout are resolved, and whose rows can be read once."""

    name: str
    layout: TableLayout | None
    header: list[str]
    sample: list[pa.Array]
    """The first rows of each column, as strings. A binary or nested column has the type binary."""
    read: Callable[[ColumnSelection], Iterator[CellBatch]]
    """Yields the selected columns. A numeric column may still be returned as strings."""
    has_decimal_comma: bool = False
    position_unit: str = "line"
    """The unit of `CellBatch.line_numbers` in error messages: "line" or "row"."""


class CellError(Exception):
    """The cell at `row_index` of an array cannot be parsed."""

    def __init__(self, row_index: int, message: str) -> None:
        super().__init__(message)
        self.row_index = row_index
