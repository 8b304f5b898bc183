"""sklearn_ngrams.py DIRECTORY MAX_NGRAMS: CountVectorizer, then information gain. Prints top 3-grams."""

import sys

import numpy as np
import pyarrow.parquet as pq
from scipy.special import xlogy
from sklearn.feature_extraction.text import CountVectorizer


def extract_ngrams(payload: str) -> set[str]:
    """Return the distinct 3-grams. The built-in `char` analyzer is slower, and merges whitespace."""
    return {payload[index : index + 3] for index in range(len(payload) - 2)}


def compute_weighted_entropy(counts: np.ndarray) -> np.ndarray:
    return -xlogy(counts, counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)).sum(axis=-1) / np.log(2)


if __name__ == "__main__":
    directory, max_ngrams = sys.argv[1:]
    table = pq.read_table(directory)
    vectorizer = CountVectorizer(analyzer=extract_ngrams, encoding="latin-1", dtype=np.int32)
    presence_matrix = vectorizer.fit_transform(table["src_payload"].to_pylist())
    classes = np.eye(2, dtype=np.int32)[table["is_attack"].to_numpy().astype(int)]
    # mutual_info_classif gives the same gain, but loops over the columns in Python.
    class_counts, class_sizes = presence_matrix.T @ classes, classes.sum(axis=0)
    gain = (
        compute_weighted_entropy(class_sizes)
        - compute_weighted_entropy(class_counts)
        - compute_weighted_entropy(class_sizes - class_counts)
    )
    row_counts = class_counts.sum(axis=1)
    order = np.lexsort((-row_counts, -(gain / len(table)).round(12)))
    selected = order[row_counts[order] > 1][: int(max_ngrams)].tolist()
    selected_columns = set(selected)
    names = {column: gram for gram, column in vectorizer.vocabulary_.items() if column in selected_columns}
    print("\n".join(names[column].encode("latin-1").hex() for column in selected))
