"""spark_ngrams.py DIRECTORY MAX_NGRAMS: the map and reduce of Zhong, Yu and Ai (2020). Prints top 3-grams."""

import sys
from collections.abc import Iterator
from math import log2
from operator import add

from local_spark import create_session
from pyspark.sql import Row

ATTACK_INCREMENT = 1 << 32
"""Both counts are packed into one integer, which is faster to sum than a pair."""


def extract_labelled_ngrams(row: Row) -> Iterator[tuple[bytes, int]]:
    payload, increment = bytes(row.src_payload), ATTACK_INCREMENT if row.is_attack else 1
    return ((gram, increment) for gram in {payload[index : index + 3] for index in range(len(payload) - 2)})


def compute_weighted_entropy(*counts: int) -> float:
    return -sum(row_count * log2(row_count / sum(counts)) for row_count in counts if row_count)


if __name__ == "__main__":
    directory, max_ngrams = sys.argv[1:]
    with create_session() as spark:
        table = spark.read.parquet(directory)
        sizes = dict(table.groupBy("is_attack").count().collect())
        attacks, benign = sizes[True], sizes[False]
        prior_entropy = compute_weighted_entropy(benign, attacks)

        def compute_sort_key(pair: tuple[bytes, int]) -> tuple[float, int, bytes]:
            attack_count, benign_count = divmod(pair[1], ATTACK_INCREMENT)
            gain = (
                prior_entropy
                - compute_weighted_entropy(benign_count, attack_count)
                - compute_weighted_entropy(benign - benign_count, attacks - attack_count)
            )
            return -round(gain / (benign + attacks), 12), -(benign_count + attack_count), pair[0]

        counts = table.rdd.flatMap(extract_labelled_ngrams).reduceByKey(add)
        selected = (
            counts.filter(lambda pair: pair[1] not in (1, ATTACK_INCREMENT))
            .map(compute_sort_key)
            .takeOrdered(int(max_ngrams))
        )
    print("\n".join(gram.hex() for *_, gram in selected))
