"""spark_kmeans.py DIRECTORY CLUSTERS: MLlib's k-means with its defaults. Prints the centres."""

import sys

from local_spark import create_session
from pyspark.ml.clustering import KMeans
from pyspark.ml.feature import VectorAssembler

if __name__ == "__main__":
    directory, clusters = sys.argv[1:]
    with create_session() as spark:
        table = spark.read.parquet(directory)
        # KMeans caches its input itself.
        points = VectorAssembler(inputCols=table.columns, outputCol="features").transform(table)
        model = KMeans(k=int(clusters), seed=0).fit(points.select("features"))
        print([centroid.tolist() for centroid in model.clusterCenters()])
