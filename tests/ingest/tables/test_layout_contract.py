"""Contract tests that run for every layout in layouts.toml."""

import pytest

from idscore.ingest.tables.layouts import ColumnNaming, find_layout_by_header, load_catalogue, normalize_name
from tests.ingest.reading import read_rows

LAYOUTS = load_catalogue().layouts


def parametrize_layouts(predicate=lambda layout: True):
    return pytest.mark.parametrize("layout", list(filter(predicate, LAYOUTS)), ids=lambda layout: layout.name)


@parametrize_layouts()
def test_layout_has_a_unique_name_and_is_not_shadowed(layout):
    assert [candidate.name for candidate in LAYOUTS].count(layout.name) == 1
    assert find_layout_by_header(layout.header or layout.recognised_by, LAYOUTS) is layout


@parametrize_layouts()
def test_layout_renames_do_not_collide(layout):
    naming = ColumnNaming(layout)
    assert all(naming(old_name) == normalize_name(new_name) for old_name, new_name in layout.rename.items())


@parametrize_layouts()
def test_layout_scales_only_declared_columns(layout):
    naming = ColumnNaming(layout)
    declared_names = set(map(naming, [*layout.recognised_by, *layout.header, *layout.rename, *layout.keys]))
    assert set(map(naming, layout.scale)) <= declared_names


@parametrize_layouts(lambda layout: layout.recognised_by and not (layout.meter or layout.where))
def test_layout_categories_are_strings_and_excluded_columns_are_dropped(layout):
    naming, excluded_names = ColumnNaming(layout), [name for name in layout.withhold if "*" not in name]
    header = list(dict.fromkeys([*layout.recognised_by, *layout.categories, *excluded_names]))
    samples = dict.fromkeys(["src_ip", "dst_ip"], "10.0.0.1") | dict.fromkeys(["start", "end"], "1700000000")
    cells = [samples.get(naming(name), "7") for name in header]
    (row,) = read_rows(f"{','.join(header)}\n{','.join(cells)}\n")
    assert all(row[naming(name)] == "7" for name in layout.categories)
    assert not row.keys() & set(map(naming, excluded_names))
