"""The models of the cluster hierarchy's nodes: estimators, training and inference."""
