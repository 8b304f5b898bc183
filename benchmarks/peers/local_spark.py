"""Spark on every core of this machine, listening on loopback only."""

import os
import sys

from pyspark.sql import SparkSession


def create_session() -> SparkSession:
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    # With enough memory that nothing spills to disk.
    settings = {"spark.driver.memory": "4g", "spark.python.worker.memory": "2g"}
    ui_settings = {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False}
    return SparkSession.builder.master("local[*]").config(map=settings | ui_settings).getOrCreate()
