"""Parses cells as numbers, categories, addresses, ports and protocols, once per distinct string."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from idscore.ingest.tables.protocol_names import PROTOCOL_NUMBERS, UNNUMBERED_PROTOCOLS
from idscore.ingest.tables.raw_table import CellError
from idscore.records.arrow_conversion import (
    build_finite_array,
    build_masked_array,
    count_distinct_values,
    from_numpy,
    is_string_type,
    map_distinct_values,
    mask_with_nulls,
    to_boolean_mask,
    to_dictionary_array,
    to_float64,
    to_string_array,
)

_NULL_STRINGS = to_string_array(["", "-", "?", "(empty)"])
MISSING_NUMBER_PATTERN = r"(?i)^([-+]?(inf|infinity|nan|∞)|null|none|n/?a|#n/a|#div/0!)$"
_WILDCARD_PATTERN = r"(?i)^(\*|any)$"
DECIMAL_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
ADDRESS_PATTERN = r"^(\d{1,3}(\.\d{1,3}){3}|[0-9a-fA-F.]*(:[0-9a-fA-F.]*){2,7}(%\w+)?)(/\d+)?$"
NUMBER_WITH_UNIT_PATTERN = (
    r"(?i)^([$€£]\pZ*[\d.,]+|[-+]?[\d.,]*\d(\pZ+[kmgtb]|\pZ*([%$€£]|[nuµm]?s(ec(ond)?s?)?|min(ute)?s?|h(ours?)?"
    r"|([kmgt]i?b|(?-i:B))(/s)?|[kmgt]?(bits?|bytes?|bps|pps|pkts?|packets?)(/s)?)))$"
)
_SAFE_TO_QUOTE_PATTERN = re.compile(r"[\d\s.,:/'TZE+-]*")
"""Error messages quote only numbers and times. In a malformed row, any other cell may be a password."""


def match_pattern(strings: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the `strings` that contain a match of the RE2 `pattern`. Null gives False."""
    return to_boolean_mask(pc.match_substring_regex(strings, pattern))


def parse_categories(column: pa.Array) -> pa.DictionaryArray:
    """Return `column` as dictionary-encoded, trimmed strings, with null for placeholders such as "-"."""
    encoded_column = to_dictionary_array(column)
    trimmed_values = pc.utf8_trim_whitespace(encoded_column.dictionary)
    is_present = ~to_boolean_mask(pc.is_in(trimmed_values, _NULL_STRINGS))
    if is_present.all() and trimmed_values.equals(encoded_column.dictionary):
        return encoded_column
    remapping = mask_with_nulls(trimmed_values, is_present).dictionary_encode()
    return pa.DictionaryArray.from_arrays(
        remapping.indices.take(encoded_column.indices), remapping.dictionary
    )


def convert_distinct_values(column: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply `convert` to the distinct strings of `column`, and return one result per row.

    If `convert` raises CellError, its `row_index` is changed to the first row that has the invalid string.
    """
    encoded_column = parse_categories(column)
    try:
        return convert(encoded_column.dictionary).take(encoded_column.indices)
    except CellError as error:
        is_invalid = to_float64(encoded_column.indices) == error.row_index
        if not is_invalid.any():
            # The dictionary entry belongs only to rows that were filtered out.
            return convert_distinct_values(column.cast(pa.string()), convert)
        error.row_index = int(is_invalid.argmax())
        raise


def reject_cells(strings: pa.Array, is_invalid: np.ndarray, message: str) -> None:
    """Raise CellError for the first cell in the mask `is_invalid`, if any. `message` follows the cell."""
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        cell = str(strings[row_index].as_py())[:60]
        subject = repr(cell) if _SAFE_TO_QUOTE_PATTERN.fullmatch(cell) else "its text"
        raise CellError(row_index, f"{subject} {message}")


def parse_non_decimal_number(cell: str) -> float | None:
    """Parse a hexadecimal number, a boolean, or h:mm:ss as seconds. Return None for any other string."""
    cell = cell.lower()
    if re.fullmatch(r"0x[0-9a-f]{1,16}", cell):
        return int(cell, 16)
    if match := re.fullmatch(r"(\d{1,9}):(\d\d):(\d\d(\.\d+)?)", cell):
        return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])
    return {"t": 1, "true": 1, "f": 0, "false": 0}.get(cell)


def _parse_number_strings(cells: pa.Array, has_decimal_comma: bool, null_pattern: str) -> pa.Array:
    strings = cells
    if has_decimal_comma:
        reject_cells(cells, match_pattern(cells, r"\."), "contains '.', but this file uses decimal commas")
        strings = pc.replace_substring(cells, ",", ".")
    is_decimal = match_pattern(strings, DECIMAL_PATTERN)
    values = to_float64(mask_with_nulls(strings, is_decimal).cast(pa.float64()))
    if not is_decimal.all():
        is_non_decimal = ~is_decimal & ~match_pattern(strings, null_pattern)
        non_decimal_cells = mask_with_nulls(strings, is_non_decimal)
        values = np.where(
            is_non_decimal, map_distinct_values(non_decimal_cells, parse_non_decimal_number), values
        )
        is_invalid = is_non_decimal & np.isnan(values)
        has_separators = is_invalid & match_pattern(cells, r"^[-+]?\d+([.,' \pZ]\d{3})+([.,]\d+)?$")
        reject_cells(cells, has_separators, "is ambiguous. Save numbers without thousands separators")
        has_unit = is_invalid & match_pattern(cells, NUMBER_WITH_UNIT_PATTERN)
        reject_cells(cells, has_unit, "has a unit. Convert the column to one unit, and remove the suffixes")
        reject_cells(cells, is_invalid, "is not a number")
    return build_finite_array(values)


def parse_numbers(
    column: pa.Array, has_decimal_comma: bool = False, null_pattern: str = MISSING_NUMBER_PATTERN
) -> pa.Array:
    """Convert `column` to float64, with durations in seconds. Raise CellError for an invalid string.

    A cell becomes null if it is missing, is not finite, or matches `null_pattern`.
    """
    if is_string_type(column.type):
        return convert_distinct_values(
            column, lambda cells: _parse_number_strings(cells, has_decimal_comma, null_pattern)
        )
    if pa.types.is_duration(column.type):
        microseconds = to_float64(column.cast(pa.duration("us"), safe=False).cast(pa.int64()))
        return build_finite_array(microseconds / 1e6)
    if column.type != pa.float64():
        column = column.cast(pa.float64(), safe=False)
    values = to_float64(column)
    return column if np.isfinite(values).all() else build_finite_array(values)


def _mask_out_of_range(values: np.ndarray, max_value: int) -> pa.Array:
    """Return `values` as int32, with null outside [0, max_value]."""
    is_valid = (values >= 0) & (values <= max_value)
    return build_masked_array(np.where(is_valid, values, 0).astype(np.int32), is_valid)


def parse_ports(column: pa.Array, has_decimal_comma: bool = False) -> pa.Array:
    """Return int32 ports, with null outside [0, 65535]. Exporters write -1 or 100000 for a missing port."""
    ports = parse_numbers(column, has_decimal_comma, f"{MISSING_NUMBER_PATTERN}|{_WILDCARD_PATTERN}")
    return _mask_out_of_range(to_float64(ports), 65_535)


def parse_protocol_number(cell: str) -> float | None:
    """Return the IP protocol number for a number or name, or None if `cell` has none."""
    decimal = cell.replace(",", ".")
    if re.match(DECIMAL_PATTERN, decimal, re.ASCII):
        return float(decimal) if 0 <= float(decimal) <= 255 else None
    return PROTOCOL_NUMBERS.get(cell.lower())


def parse_protocols_strictly(column: pa.Array) -> pa.Array:
    """Return int32 IP protocol numbers, with null for a wildcard. Raise CellError for an unknown name."""

    def parse_cells(cells: pa.Array) -> pa.Array:
        protocols = parse_protocols(cells)
        is_unknown = to_boolean_mask(protocols.is_null()) & ~match_pattern(cells, _WILDCARD_PATTERN)
        reject_cells(cells, is_unknown, "is not an IP protocol")
        return protocols

    return convert_distinct_values(column, parse_cells)


def parse_protocols(column: pa.Array) -> pa.Array:
    """Return int32 IP protocol numbers, with null for unknown names and non-IP protocols such as ARP."""
    return _mask_out_of_range(map_distinct_values(parse_categories(column), parse_protocol_number), 255)


def count_unknown_protocols(column: pa.Array) -> Counter[str]:
    """Count the cells that name neither an IP protocol nor one of UNNUMBERED_PROTOCOLS, such as typos."""

    def is_unknown_name(name: str) -> bool:
        return name.lower() not in UNNUMBERED_PROTOCOLS and parse_protocol_number(name) is None

    names = parse_categories(column)
    is_unknown = map_distinct_values(names, is_unknown_name) == 1
    return count_distinct_values(names.filter(from_numpy(is_unknown))) if is_unknown.any() else Counter()


def parse_addresses(column: pa.Array) -> pa.Array:
    """Return lower-case address strings, with null for a wildcard.

    Raise CellError only for an address that a spreadsheet converted to a number. Other strings are valid,
    because Argus writes MAC and IPX addresses, and anonymized exports use pseudonyms.
    """

    def parse_cells(cells: pa.Array) -> pa.Array:
        is_corrupt = match_pattern(cells, r"^(\d{4,}|\d[.,]\d+[eE]\+\d+|\d{1,3}(,\d{3}){2,})$")
        reject_cells(cells, is_corrupt, "is not an address. A spreadsheet may have converted it to a number")
        return pc.ascii_lower(mask_with_nulls(cells, ~match_pattern(cells, _WILDCARD_PATTERN)))

    if is_string_type(column.type):
        return convert_distinct_values(column, parse_cells)
    return column.cast(pa.string())


def match_string(column: pa.Array, expected: str) -> pa.Array:
    """Return a boolean array that is true where the trimmed cell equals `expected`."""
    return from_numpy(map_distinct_values(column, lambda cell: cell.strip() == expected) == 1)
