"""lightgbm_score.py fit|predict TABLE MODEL: pyarrow's CSV reader and default LightGBM, on NSL-KDD."""

import json
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

FEATURES = [f"f{index}" for index in range(41)]
CATEGORICAL_FEATURES, LABEL = FEATURES[1:4], "f41"


def read_table(path: str, columns: list[str]) -> pa.Table:
    types = {name: pa.float32() for name in FEATURES if name not in CATEGORICAL_FEATURES}
    return csv.read_csv(
        path,
        read_options=csv.ReadOptions(autogenerate_column_names=True),
        convert_options=csv.ConvertOptions(column_types=types, include_columns=columns),
    )


def build_matrix(table: pa.Table, categories: dict[str, list[str]]) -> np.ndarray:
    values = np.empty((table.num_rows, len(FEATURES)), np.float32, order="F")
    for index, name in enumerate(FEATURES):
        column = (
            compute.index_in(table[name], pa.array(categories[name]))
            if name in CATEGORICAL_FEATURES
            else table[name]
        )
        values[:, index] = column.to_numpy()
    return values


def load_training_data(path: str) -> tuple[lightgbm.Dataset, dict[str, list[str]]]:
    table = read_table(path, [*FEATURES, LABEL])
    categories = {name: table[name].unique().to_pylist() for name in CATEGORICAL_FEATURES}
    is_attack = compute.not_equal(table[LABEL], "normal").to_numpy()
    return lightgbm.Dataset(
        build_matrix(table, categories), is_attack, categorical_feature=[1, 2, 3]
    ), categories


def fit_model(model_path: Path, path: str) -> None:
    rows, categories = load_training_data(path)
    trees = lightgbm.train({"objective": "binary"}, rows).model_to_string()
    model_path.write_text(json.dumps({"categories": categories, "trees": trees}))


def predict_attacks(model_path: Path, path: str) -> None:
    saved = json.loads(model_path.read_text())
    scores = lightgbm.Booster(model_str=saved["trees"]).predict(
        build_matrix(read_table(path, FEATURES), saved["categories"])
    )
    print(np.count_nonzero(np.asarray(scores) > 0.5))


if __name__ == "__main__":
    action, table, model = sys.argv[1:]
    {"fit": fit_model, "predict": predict_attacks}[action](Path(model), table)
