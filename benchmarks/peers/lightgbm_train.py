"""lightgbm_train.py TABLE SETTINGS FITS: reads and bins NSL-KDD once, then fits LightGBM on every core."""

import json
import sys

import lightgbm
from lightgbm_score import load_training_data

if __name__ == "__main__":
    table, settings, fit_count = sys.argv[1:]
    dataset, _ = load_training_data(table)
    for seed in range(int(fit_count)):
        booster = lightgbm.train(
            {"objective": "binary", "seed": seed, "verbose": -1, **json.loads(settings)}, dataset
        )
        print(booster.num_trees())
