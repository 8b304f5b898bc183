"""The outbox and the sinks."""
