"""The `idscore purge` command."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idscore.errors import InputError

if TYPE_CHECKING:
    from idscore.retention.purge import PurgePlan


def _plan_purges(target: str, endpoint: str | None) -> list[PurgePlan]:
    """Return a plan for each distinct storage that `target`, a URL, directory or manifest file, names."""
    from idscore.api.common import StorageSpec
    from idscore.api.manifests import load_manifests
    from idscore.retention.purge import PurgePlan, list_tenant_locations
    from idscore.stages.pipeline import open_repository
    from idscore.storage.router import canonicalize_url

    if not target:
        raise InputError("the target is empty; expected a storage URL or a manifest")
    if "://" in target or not Path(target).is_file():
        if "://" not in target and not Path(target).is_dir():
            raise InputError(f"{target}: no such directory or manifest")
        storage_specs, locations = [StorageSpec(url=target)], []
    else:
        manifests = load_manifests([Path(target)])
        storage_specs = [dataset.storage for dataset in manifests.datasets.values()]
        specs = [*manifests.datasets.values(), *manifests.detectors.values()]
        locations = [location for spec in specs for location in list_tenant_locations(spec.to_json_dict())]
    storage_specs = [
        storage_spec.model_copy(update={"endpoint": endpoint or storage_spec.endpoint})
        for storage_spec in storage_specs
    ]
    distinct_specs = {
        (canonicalize_url(storage_spec.url), storage_spec.endpoint): storage_spec
        for storage_spec in storage_specs
    }
    return [
        PurgePlan.from_url(open_repository(storage_spec).storage, storage_spec.url, locations)
        for storage_spec in distinct_specs.values()
    ]


def _print_purge_plan(plan: PurgePlan) -> None:
    """Print the number and size of the files that `plan` removes, by category."""
    from rich.filesize import decimal

    from idscore.cli.console import console, format_count, print_warning

    console.print(
        f"{plan.root}: {'to remove' if plan.files_by_category else 'nothing of ours is here'}", style="bold"
    )
    for category, entries in plan.files_by_category.items():
        size = decimal(sum(entry.size for entry in entries))
        console.print(f"  {category}: {format_count(len(entries), 'file')}, {size}")
    if plan.undelivered_alert_count:
        alert_summary = format_count(plan.undelivered_alert_count, "alert")
        print_warning(f"{alert_summary} in outbox/ or rejected/ may not have reached every sink.")


def _print_remaining_files(plan: PurgePlan) -> None:
    """Print the tenant's locations, and the unrelated files under the storage URL, on standard output."""
    from idscore.cli.console import format_count
    from idscore.retention.purge import is_under_prefix

    def print_entry(role: str, description: str) -> None:
        print(f"left\t{role}\t{description if description.isprintable() else ascii(description)}")

    file_counts = Counter[str]()
    for entry in plan.remaining_files:
        locations = [location for location in plan.tenant_locations if is_under_prefix(entry.url, location)]
        file_counts.update(locations)
        if not locations:
            print_entry("foreign", entry.url)
    for location, role in sorted(plan.tenant_locations.items()):
        if file_counts[location] or role != "cases" or not is_under_prefix(location, plan.root):
            suffix = f" ({format_count(file_counts[location], 'file')} here)" if file_counts[location] else ""
            print_entry(role, location + suffix)


def purge_storage(
    target: Annotated[
        str,
        typer.Argument(
            metavar="STORAGE_URL|MANIFEST",
            help="A storage URL or directory, or the manifest file that names it.",
        ),
    ],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="The storage server, as in storage.endpoint.")
    ] = None,
) -> None:
    """Delete all files that idscore stored under a storage URL, for every pipeline, and list the others.

    Stop the pipelines first. Sources, label files, inputs, sinks and unrelated files are retained.
    """
    from idscore.cli.console import console

    plans = _plan_purges(target, endpoint)
    for plan in plans:
        _print_purge_plan(plan)
        _print_remaining_files(plan)
    if not any(plan.files_by_category for plan in plans):
        return
    if not yes and not sys.stdin.isatty():
        raise InputError("nothing was removed; to remove it, run this again with --yes")
    if not yes:
        typer.confirm("Remove it, for every pipeline that uses this storage?", abort=True, err=True)
    for plan in plans:
        plan.execute()
    console.print("Removed.")
