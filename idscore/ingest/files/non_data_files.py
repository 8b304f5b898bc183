"""Identifies documentation, checksums and other non-data files in an input directory.

Only names are used, because prose with commas is indistinguishable from CSV by content.
"""

import re

NON_DATA_FILE_REASON = "files of notes, checksums, documents or models"
_NON_DATA_FILE_NAME = re.compile(
    r"(read_?me|notes?|licen[cs]e|checksums?|(md5|sha\d+)sums?)(\.txt)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|rtf|html?|pdf|docx?|png|jpe?g|md5|sha\d+|sig|sh|py|ipynb)"
    r"|manifest\.json",
    re.IGNORECASE,
)
_MODEL_DIRECTORY = re.compile(r"/files-[0-9a-f]{16}/")
_CAPTURE_SUFFIX = re.compile(r"\.(p?cap|pcapng)\d*(\.(gz|zst|xz))?$", re.IGNORECASE)


def find_non_data_files(urls: list[str]) -> set[str]:
    """Return the non-data files among the `urls` of one directory listing.

    A .txt file can be a table or a trace, so it is included only if all other data files are captures.
    The result never contains all of `urls`, so a file that is passed explicitly is always read.
    """
    non_data_urls = set(filter(is_non_data_file, urls))
    txt_urls = {url for url in urls if url.lower().endswith(".txt")}
    if not (data_urls := set(urls) - non_data_urls - txt_urls):
        return non_data_urls if txt_urls - non_data_urls else set()
    return non_data_urls | txt_urls if all(map(_CAPTURE_SUFFIX.search, data_urls)) else non_data_urls


def is_non_data_file(url: str) -> bool:
    """Return True if `url` has the name of a non-data file, or is inside a saved model."""
    return bool(_NON_DATA_FILE_NAME.fullmatch(url.rpartition("/")[2]) or _MODEL_DIRECTORY.search(url))
