from tests.operator.conftest import cluster

__all__ = ["cluster"]
