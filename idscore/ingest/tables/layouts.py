"""Loads the built-in table layouts, and matches a table to a layout by its header or first row."""

import fnmatch
import re
import tomllib
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files

from idscore.api.common import ApiModel
from idscore.api.sources import TableLayout


class LayoutCatalogue(ApiModel):
    """The content of layouts.toml, which documents each field."""

    common: TableLayout
    alerts: TableLayout
    layouts: list[TableLayout]
    meter_features: dict[str, list[str]]
    trace_labels: dict[str, str]


@cache
def load_catalogue() -> LayoutCatalogue:
    """Parse layouts.toml. The result is cached."""
    document = tomllib.loads(files(__package__).joinpath("layouts.toml").read_text())
    return LayoutCatalogue.model_validate(document)


def get_meter_features(meter: str) -> set[str]:
    """Return the features that are equivalent in a capture and a log of `meter`: zeek, suricata or argus."""
    from idscore.enrichment.host_windows import HOST_COLUMNS

    return {*load_catalogue().meter_features[meter], *HOST_COLUMNS}


@lru_cache(1 << 14)
def normalize_name(name: str) -> str:
    """Convert a column name to snake case: ' Flow Bytes/s' becomes 'flow_bytes_s'."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_") or "unnamed"


@lru_cache(1 << 14)
def _get_match_key(name: str) -> str:
    """Return `name` without case or separators, so that 'Tot Pkts' and 'TotPkts' compare equal."""
    return normalize_name(name).replace("_", "")


@lru_cache
def _compile_wildcards(wildcards: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, wildcards)))


class ColumnNaming:
    """The renames, labels, categories and exclusions of a layout, merged over those of the common layout."""

    def __init__(self, layout: TableLayout | None) -> None:
        layers = [load_catalogue().common, *filter(None, [layout])]
        self._names_by_key = {
            _get_match_key(name): normalize_name(name)
            for layer in reversed(layers)
            for name in (*layer.header, *layer.labels, *layer.rename.values())
        }
        self._names_by_key |= {
            _get_match_key(old_name): normalize_name(new_name)
            for layer in layers
            for old_name, new_name in layer.rename.items()
        }
        wildcards = (
            name.lower() if "*" in name else self(name) for layer in layers for name in layer.withhold
        )
        self._exclusion_pattern = _compile_wildcards(tuple(wildcards))
        self.labels = [self(name) for layer in reversed(layers) for name in layer.labels]
        self.categories = {self(name) for layer in layers for name in layer.categories}

    def __call__(self, header_name: str) -> str:
        """Return the record column name for `header_name`."""
        return self._names_by_key.get(_get_match_key(header_name)) or normalize_name(header_name)

    def is_excluded(self, name: str) -> bool:
        """Return True if the record column `name` matches an entry of `withhold`."""
        return bool(self._exclusion_pattern.match(name))


def find_layout_by_header(header: Sequence[str], layouts: Sequence[TableLayout]) -> TableLayout | None:
    """Return the first of `layouts` whose required columns are all in `header`, before or after renaming."""
    header_keys = set(map(_get_match_key, header))
    for layout in layouts:
        required_keys = set(map(_get_match_key, layout.recognised_by or layout.header))
        renamed_keys = {
            _get_match_key(new_name)
            for old_name, new_name in layout.rename.items()
            if _get_match_key(old_name) in header_keys
        }
        if required_keys and required_keys <= header_keys | renamed_keys:
            return layout
    return None


def find_layout_by_first_row(cells: Sequence[str], layouts: Sequence[TableLayout]) -> TableLayout | None:
    """Return the first of `layouts` that matches `cells`, the first row of a file without a header.

    The row may omit trailing columns of the layout if they are labels or are excluded.
    """
    row = ",".join(cell.strip() for cell in cells)
    for layout in layouts:
        if len(cells) <= len(layout.header) and re.match(layout.first_row, row):
            naming = ColumnNaming(layout)
            missing_names = map(naming, layout.header[len(cells) :])
            if all(name in naming.labels or naming.is_excluded(name) for name in missing_names):
                return layout
    return None
