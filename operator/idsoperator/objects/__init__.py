"""Builders of the Kubernetes objects that the operator creates. Planning decisions are in `planning`."""
