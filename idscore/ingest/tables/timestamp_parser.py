"""Parses cells as timestamps: Unix times in seconds or finer units, or dates in common formats.

NumPy arrays of times in this module are float64 microseconds since the epoch, with NaN for null.
"""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from idscore.errors import InputError
from idscore.ingest.tables.value_parsers import (
    convert_distinct_values,
    match_pattern,
    parse_numbers,
    reject_cells,
)
from idscore.records.arrow_conversion import (
    build_finite_array,
    is_string_type,
    map_distinct_values,
    mask_with_nulls,
    to_float64,
)
from idscore.records.schema import TIMESTAMP_TYPE

_UTC_OFFSET_PATTERN = r"(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?"
# part1, part2 and part3 are the year, month and day in an order that is determined later.
DATE_PATTERN = (
    r"(?i)^(?P<part1>\d{1,4}|[a-z]{3,9})[-/. ] ?(?P<part2>\d\d?|[a-z]{3,9})[-/., ] ?(?P<part3>\d{1,4})"
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\pZ*(?P<am_pm>[AP]M)?"
    r" *(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d?:?(?:\d\d)?)?)?$"
)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MAX_MICROSECONDS = 2.0**62


def _parse_utc_offset(zone: str) -> float | None:
    """Return the UTC offset of `zone` in seconds, or None if `zone` is not a fixed offset."""
    if match := re.fullmatch(_UTC_OFFSET_PATTERN, zone, re.IGNORECASE):
        return int(f"{match['sign']}1") * (int(match["hours"]) * 3600 + int(match["minutes"] or 0) * 60)
    return 0 if zone.upper() in ("Z", "UTC", "GMT") else None


def _parse_date_part(date_part: str) -> float | None:
    """Parse digits or an English month name. Return None for any other string."""
    if date_part.isdigit():
        return int(date_part)
    return _MONTHS.index(date_part[:3].lower()) + 1 if date_part[:3].lower() in _MONTHS else None


def _parse_time_parts(strings: pa.Array) -> np.ndarray:
    """Parse hours, minutes or seconds, with a decimal point or comma. An empty string becomes 0."""
    strings = pc.replace_substring(strings, ",", ".")
    is_non_empty = to_float64(pc.binary_length(strings)) > 0
    return np.nan_to_num(to_float64(mask_with_nulls(strings, is_non_empty).cast(pa.float64())))


def _scale_to_microseconds(unix_times: np.ndarray) -> np.ndarray:
    """Convert s, ms, us or ns to microseconds by magnitude: 1e11 seconds would be the year 5138."""
    conditions = [unix_times < 1e11, unix_times < 1e14, unix_times < 1e17]
    return unix_times * np.select(conditions, [1e6, 1e3, 1], 1e-3)


def from_microseconds(microseconds: np.ndarray) -> pa.Array:
    """Convert microseconds since the epoch to UTC timestamps, with null for NaN and out-of-range values."""
    rounded_values = np.where(np.abs(microseconds) < _MAX_MICROSECONDS, np.rint(microseconds), np.nan)
    return build_finite_array(rounded_values, np.int64).cast(TIMESTAMP_TYPE)


class TimestampParser:
    """Parses the timestamp columns of one file, and retains the day/month order between batches.

    `time_zone` applies to values without an offset. If `day_first` is None, the order is inferred from the
    dates. If `reject_serial_dates`, a first batch of spreadsheet serial day numbers raises CellError.
    """

    def __init__(
        self, time_zone: str, day_first: bool | None, has_decimal_comma: bool, reject_serial_dates: bool
    ) -> None:
        self._time_zone, self._day_first = time_zone, day_first
        self._has_decimal_comma, self._reject_serial_dates = has_decimal_comma, reject_serial_dates

    def __call__(self, column: pa.Array) -> pa.Array:
        """Convert a temporal, string or numeric `column` to UTC timestamps."""
        if pa.types.is_timestamp(column.type) and column.type.tz:
            return column.cast(TIMESTAMP_TYPE, safe=False)
        if pa.types.is_temporal(column.type) and not pa.types.is_time(column.type):
            return from_microseconds(self._to_utc(to_float64(column.cast(pa.timestamp("us"), safe=False))))
        if is_string_type(column.type) or pa.types.is_time(column.type):
            return convert_distinct_values(
                column, lambda cells: from_microseconds(self._parse_strings(cells))
            )
        return from_microseconds(_scale_to_microseconds(to_float64(parse_numbers(column))))

    def _to_utc(self, local_times: np.ndarray) -> np.ndarray:
        if (offset_seconds := _parse_utc_offset(self._time_zone)) is not None:
            return local_times - offset_seconds * 1e6
        naive_times = build_finite_array(local_times, np.int64).cast(pa.timestamp("us"))
        try:
            return to_float64(
                pc.assume_timezone(naive_times, self._time_zone, ambiguous="earliest", nonexistent="latest")
            )
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{self._time_zone!r} is not a time zone. Use a name like Europe/Prague, or -05:00"
            ) from error

    def _parse_strings(self, strings: pa.Array) -> np.ndarray:
        iso_strings = pc.replace_substring(strings, "/", "-")
        # A cast that fails on many values is slow, so each cast is tried on the first value.
        with suppress(pa.ArrowInvalid):
            iso_strings[:1].cast(TIMESTAMP_TYPE)
            return to_float64(iso_strings.cast(TIMESTAMP_TYPE))
        with suppress(pa.ArrowInvalid):
            iso_strings[:1].cast(pa.timestamp("us"))
            return self._to_utc(to_float64(iso_strings.cast(pa.timestamp("us"))))
        is_unix_time = match_pattern(strings, r"^\d+([.,]\d*)?([eE]\+?\d+)?$")
        numeric_cells = mask_with_nulls(strings, is_unix_time)
        if not (self._has_decimal_comma or b"," in strings.buffers()[2].to_pybytes()):
            numeric_cells = numeric_cells.cast(pa.float64())
        times = _scale_to_microseconds(to_float64(parse_numbers(numeric_cells, self._has_decimal_comma)))
        # Serial day numbers from 35,000 to 55,000 are the years 1995 to 2050.
        if self._reject_serial_dates and len(times) and ((times > 35e9) & (times < 55e9)).all():
            message = "looks like a spreadsheet's day number. Format the column as dates"
            reject_cells(strings, is_unix_time, message)
        self._reject_serial_dates = False
        if is_unix_time.all():
            return times
        return np.where(is_unix_time, times, self._parse_dates(strings, ~is_unix_time))

    def _parse_dates(self, strings: pa.Array, is_date: np.ndarray) -> np.ndarray:
        """Parse `strings` by DATE_PATTERN. Only the rows in the mask `is_date` are validated."""
        matches = pc.extract_regex(strings, DATE_PATTERN)
        groups = dict(zip((field.name for field in matches.type), matches.flatten(), strict=True))
        part1, part2, part3 = (
            map_distinct_values(groups[name], _parse_date_part) for name in ("part1", "part2", "part3")
        )
        message = "is not a date and time. Write it as 2024-01-31 13:45:00"
        reject_cells(strings, is_date & np.isnan(part1 + part2 + part3), message)
        is_year_first = part1 > 31
        is_day_first = self._infer_day_first(strings, groups, is_date & ~is_year_first, part1, part2)
        year = np.where(is_year_first, part1, part3)
        year += np.select([year < 69, year < 100], [2000, 1900], 0)
        month = np.where(is_year_first | is_day_first, part2, part1)
        day = np.select([is_year_first, is_day_first], [part3, part1], part2)
        hour, minute, second = (_parse_time_parts(groups[name]) for name in ("hour", "minute", "second"))
        hour_offset = map_distinct_values(
            groups["am_pm"], lambda am_pm: {"AM": 0, "PM": 12}.get(am_pm.upper())
        )
        hour = np.where(np.isnan(hour_offset), hour, hour % 12 + hour_offset)
        months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
        month_start_day, month_end_day = (
            (months + np.timedelta64(offset, "M")).astype("datetime64[D]").astype(np.int64)
            for offset in (0, 1)
        )
        is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= month_end_day - month_start_day)
        is_valid &= (hour < 24) & (minute < 60) & (second < 61)
        reject_cells(strings, is_date & ~is_valid, message)
        local_times = (((month_start_day + day - 1) * 24 + hour) * 60 + minute) * 6e7 + np.rint(second * 1e6)
        offset_seconds = map_distinct_values(groups["zone"], _parse_utc_offset)
        return np.where(
            np.isnan(offset_seconds), self._to_utc(local_times), local_times - offset_seconds * 1e6
        )

    def _infer_day_first(
        self,
        strings: pa.Array,
        groups: dict[str, pa.Array],
        is_year_last: np.ndarray,
        part1: np.ndarray,
        part2: np.ndarray,
    ) -> np.ndarray:
        """Return a mask of the dates that start with the day. Raise CellError if the order is ambiguous."""
        is_part1_name, is_part2_name = (match_pattern(groups[name], r"^\D") for name in ("part1", "part2"))
        is_numeric = is_year_last & ~is_part1_name & ~is_part2_name
        has_day_first = (is_numeric & ((part1 > 12) | match_pattern(strings, r"^\d+\."))).any()
        has_month_first = (is_numeric & (part2 > 12)).any()
        if has_day_first != has_month_first:
            self._day_first = bool(has_day_first)
        if self._day_first is None:
            message = "has an ambiguous day/month order. Write it as 2024-01-31, or set dayFirst in a layout"
            reject_cells(strings, is_numeric & (part1 != part2), message)
        return is_part2_name | (is_numeric & bool(self._day_first))
