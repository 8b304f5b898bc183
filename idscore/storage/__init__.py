"""Storage backends: the local file system, S3 and Azure Blob."""
