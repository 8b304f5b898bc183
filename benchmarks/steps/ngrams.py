"""ngrams DIRECTORY MAX_NGRAMS: counts and selects 3-grams like the dataset stage. Prints them in hex."""

from pathlib import Path

import pyarrow.parquet as pq

from idscore.features.ngrams.counting import NgramCounter
from idscore.features.ngrams.ngram_spec import NgramSpec
from idscore.records.arrow_conversion import to_numpy

PAYLOAD = "src_payload"


def main(arguments: list[str]) -> None:
    directory, max_ngrams = arguments
    counter = NgramCounter(NgramSpec(PAYLOAD, 3))
    for part in sorted(Path(directory).iterdir()):
        for rows in pq.ParquetFile(part).read().to_batches():
            counter.add(rows[PAYLOAD], to_numpy(rows["is_attack"], 0))
    print("\n".join(f"{key:06x}" for key in counter.select_candidates(int(max_ngrams)).keys.tolist()))
