"""Detection quality on public data: the tables of docs/accuracy.md."""
