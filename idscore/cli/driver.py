"""The entry point of a SparkApplication's driver."""

from idscore.cli.stage import execute_stage

if __name__ == "__main__":
    execute_stage()
