"""The Kubernetes operator, which reads no Secret and no tenant data."""
