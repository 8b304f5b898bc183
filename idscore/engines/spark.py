"""The Spark engine."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import SparkSession

from idscore.errors import IdscoreError, UnavailableError


class SparkEngine:
    """An engine that runs tasks on Spark executors, with one partition for each task."""

    def __init__(self, session: SparkSession) -> None:
        self.session = session

    @classmethod
    def connect(cls) -> SparkEngine:
        """Connect to the cluster under spark-submit. Otherwise start a local Spark session on loopback."""
        builder = SparkSession.builder.appName("idscore")
        if "PYSPARK_GATEWAY_PORT" not in os.environ:
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            builder = builder.config(map={"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False})
        return cls(builder.getOrCreate())

    def map[Task, Result](
        self, name: str, step: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """Apply `step` to each of `tasks` on the executors. Re-raise the first IdscoreError in the driver."""
        if not tasks:
            return []

        def run_tasks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for index in batch["id"].to_pylist():
                    result: Result | IdscoreError
                    try:
                        result = step(tasks[index])
                    except UnavailableError:
                        raise  # Spark retries the task.
                    except IdscoreError as error:
                        result = error  # Returned as a value, to preserve the message and prevent a retry.
                    yield pa.record_batch({"id": [index], "result": [cloudpickle.dumps(result)]})

        self.session.sparkContext.setJobDescription(name)
        indices = self.session.range(len(tasks), numPartitions=len(tasks))
        rows = indices.mapInArrow(run_tasks, "id long, result binary").collect()
        results = [cloudpickle.loads(row.result) for row in sorted(rows, key=lambda row: row.id)]
        for result in results:
            if isinstance(result, IdscoreError):
                raise result
        return results
