"""Methods that select the behavioural features of the supervised models."""
