"""Detects the delimiter, header and layout of a delimited file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from idscore.api.sources import TableLayout
from idscore.errors import InputError
from idscore.ingest.tables.layouts import find_layout_by_first_row, find_layout_by_header
from idscore.ingest.tables.line_blocks import KNOWN_FORMATS

MAX_COLUMNS = 4096
_SNIFFED_LINES = 50
_SNIFFED_BYTES = 1 << 20
_ARFF_ATTRIBUTE = re.compile(r"""\s*@attribute\s+('[^']*'|"[^"]*"|\S+)""", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    """The syntax, header and layout of a delimited file."""

    header: list[str]
    layout: TableLayout | None
    first_row_index: int
    """The number of lines before the first data row."""
    delimiter: str
    quote: str = '"'
    comment_prefix: str = ""
    has_spaces_for_tabs: bool = False
    """True if three spaces also separate cells."""
    title_line_count: int = 0
    """The number of non-empty lines before the header."""


def _split_cells(line: str, delimiter: str) -> list[str]:
    try:
        return line.split() if delimiter == " " else next(csv.reader([line], delimiter=delimiter), [])
    except csv.Error:
        return []


def _decode_lines(lines: list[bytes]) -> Iterator[tuple[int, str]]:
    """Yield the index and the decoded content of each line, without its line ending."""
    return enumerate(line.decode().rstrip("\r\n") for line in lines)


def split_first_lines(first_block: bytes) -> list[bytes]:
    """Return the complete lines, with their line endings, in the first MiB of `first_block`."""
    lines = first_block[:_SNIFFED_BYTES].splitlines(keepends=True)
    return lines[:-1] if len(first_block) > _SNIFFED_BYTES else lines


def find_zeek_fields(lines: list[bytes]) -> tuple[int, re.Match[str]] | None:
    """Return the index of Zeek's `#fields` line, and a match whose groups are the delimiter and the names."""
    for index, line in _decode_lines(lines[:_SNIFFED_LINES]):
        if match := re.match(r"[ \t]*#fields([\t,; ])(.*)", line):
            return index, match
    return None


def _sniff_zeek(lines: list[bytes], layouts: Sequence[TableLayout]) -> Dialect | None:
    if not (fields := find_zeek_fields(lines)):
        return None
    index, match = fields
    delimiter, header = match[1], re.split(r"[\t,; ]+", match[2].strip("\t,; "))
    return Dialect(
        header,
        find_layout_by_header(header, layouts),
        index + 1,
        delimiter,
        quote='"' if delimiter in ",;" else "",
        comment_prefix="#",
        # IoT-23 separates its label columns with spaces.
        has_spaces_for_tabs=delimiter == "\t" and "   " in match.string,
    )


def _sniff_arff(lines: list[bytes], layouts: Sequence[TableLayout]) -> Dialect | None:
    header = []
    for index, line in _decode_lines(lines if b"@" in b"".join(lines) else []):
        if match := _ARFF_ATTRIBUTE.match(line):
            header.append(match[1].strip("'\""))
        elif line.strip().lower() == "@data" and header:
            layout = find_layout_by_header(header, layouts)
            return Dialect(header, layout, index + 1, ",", quote="'", comment_prefix="%")
    return None


def _detect_delimiter(lines: list[str]) -> tuple[str, int]:
    """Return the most frequent pair of delimiter and column count in `lines`, or ("", 0).

    The pair must apply to more than a third of the lines. A space is tried only if no other delimiter does.
    """
    for delimiters in (",\t;|", " "):
        line_counts = Counter(
            (len(_split_cells(line, delimiter)), delimiter)
            for delimiter in delimiters
            for line in lines
            if delimiter in line
        )
        candidates = [
            (line_count, column_count, delimiter)
            for (column_count, delimiter), line_count in line_counts.items()
            if column_count > 1
        ]
        line_count, column_count, delimiter = max(candidates, default=(0, 0, ""))
        if line_count * 3 > len(lines):
            return delimiter, column_count
    return "", 0


def _sniff_csv(lines: list[bytes], layouts: Sequence[TableLayout], url: str) -> Dialect | None:
    non_empty_lines = ((index, line) for index, line in _decode_lines(lines) if line.strip(' \t,;|"'))
    sample = list(islice(non_empty_lines, _SNIFFED_LINES))
    delimiter, column_count = _detect_delimiter([line for _, line in sample])
    for title_count, (index, line) in enumerate(sample if column_count else []):
        cells = _split_cells(line, delimiter)
        is_comment = line.startswith("#") and len(cells) != column_count
        if is_comment or sum(bool(cell.strip()) for cell in cells) <= max(column_count / 3, 1):
            continue
        if layout := find_layout_by_header(cells, layouts):
            return Dialect(cells, layout, index + 1, delimiter, title_line_count=title_count)
        if layout := find_layout_by_first_row(cells, layouts):
            return Dialect(
                layout.header[: len(cells)], layout, index, delimiter, title_line_count=title_count
            )
        if not cells[-1].strip() and (layout := find_layout_by_first_row(cells[:-1], layouts)):
            header = [*layout.header[: len(cells) - 1], ""]
            return Dialect(header, layout, index, delimiter, title_line_count=title_count)
        if delimiter == " ":
            return None
        if any(re.fullmatch(r"\s*-?\d[\d.]*\s*", cell) for cell in cells):
            raise InputError(
                f"{url}, line {index + 1}: there is no header, and no known layout has these {len(cells)} "
                "columns. Add a header line, or a layout in the spec"
            )
        return Dialect(cells, None, index + 1, delimiter, title_line_count=title_count)
    return None


def has_matching_layout(first_block: bytes, layouts: Sequence[TableLayout]) -> bool:
    """Return True if one of `layouts` matches the first line of `first_block`, split at whitespace."""
    if not layouts:
        return False
    return bool(find_layout_by_first_row(first_block.lstrip().partition(b"\n")[0].decode().split(), layouts))


def sniff_dialect(lines: list[bytes], layouts: Sequence[TableLayout], url: str) -> Dialect:
    """Detect the dialect from a file's first `lines`. Raise InputError if they are not a delimited table."""
    dialect = _sniff_zeek(lines, layouts) or _sniff_arff(lines, layouts) or _sniff_csv(lines, layouts, url)
    if not dialect:
        raise InputError(f"{url}: unrecognized file format. {KNOWN_FORMATS}")
    if len(dialect.header) > MAX_COLUMNS:
        raise InputError(f"{url}: has {len(dialect.header)} columns, and the limit is {MAX_COLUMNS}")
    return dialect
