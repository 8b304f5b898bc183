"""Cases, analysts' verdicts, and their effect on the next training."""
