"""The IDSDataset stage."""
