"""Removal of payloads from old cases. Addresses, times and features remain, so training can match the flows.

The service has no access to verdicts, so a training run that uses a verdict writes a marker file in the
directory of the incident's records. Payloads of incidents with a marker do not expire.
"""

import re
from collections.abc import Iterator
from datetime import date

import pyarrow as pa

from idscore.errors import InputError
from idscore.feedback.case_store import (
    EXPIRED_COLUMN,
    INCIDENT_COLUMN,
    add_format_version,
    extract_identifiers,
    get_expired_url,
    read_case_file,
)
from idscore.records.schema import FLOW_PAYLOADS
from idscore.storage.router import Storage, join_url

_VERDICT_MARKER_PREFIX = "judged-"
_RECORDS_URL = re.compile(r".*/(?P<day>[0-9]{4}-[0-9]{2}-[0-9]{2})/records-[0-9a-f]{32}\.parquet")


def write_verdict_markers(storage: Storage, day_url: str, incident_ids: set[str]) -> None:
    """Write a marker for each of `incident_ids` in the directory `day_url`.

    Do nothing outside a service's state directory, because only a service expires payloads.
    """
    if storage.list(join_url(day_url.rsplit("/", 2)[0], "owner.json")):
        marker_urls = {
            join_url(day_url, _VERDICT_MARKER_PREFIX + incident_id) for incident_id in incident_ids
        }
        for url in sorted(marker_urls - {entry.url for entry in storage.list(day_url)}):
            storage.write(url, b"")


def expire_payloads(storage: Storage, cases_url: str, cutoff_date: date) -> Iterator[InputError | None]:
    """Remove the payloads from the records files that were written before `cutoff_date`.

    Yield once for each file: its error if it is corrupt, else None. Interruption at any point is safe.
    """
    urls = [entry.url for entry in storage.list(cases_url)]
    names = (url.rpartition("/")[2] for url in urls)
    reviewed_ids = [
        name.removeprefix(_VERDICT_MARKER_PREFIX) for name in names if name.startswith(_VERDICT_MARKER_PREFIX)
    ]
    for url in urls:
        if (url_match := _RECORDS_URL.fullmatch(url)) and url_match["day"] < cutoff_date.isoformat():
            try:
                records = read_case_file(storage, url)
            except InputError as error:
                yield error
                continue
            storage.write(get_expired_url(url), _serialize_without_payloads(records, reviewed_ids))
            storage.delete(url)
            yield None


def _serialize_without_payloads(records: pa.Table, reviewed_ids: list[str]) -> bytes:
    """Return `records` as Parquet with null payloads, except for the incidents in `reviewed_ids`."""
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    identifiers = extract_identifiers(records)
    # A record without an address or a time can be matched only by its values, so it retains its payloads.
    has_flow_key = pc.and_(pc.is_valid(identifiers["src_ip"]), pc.is_valid(identifiers["start"]))
    is_reviewed = pc.is_in(records[INCIDENT_COLUMN], pa.array(reviewed_ids, pa.string()))
    is_expired = pc.and_not(has_flow_key, is_reviewed)
    for index, field in enumerate(records.schema):
        if field.name in FLOW_PAYLOADS:
            records = records.set_column(index, field.name, pc.if_else(is_expired, None, records[index]))
    records = records.append_column(EXPIRED_COLUMN, is_expired)
    sink = pa.BufferOutputStream()
    # The file name has the checksum of the replaced file, so Parquet page checksums protect the content.
    pq.write_table(add_format_version(records), sink, compression="zstd", write_page_checksum=True)
    return sink.getvalue().to_pybytes()
