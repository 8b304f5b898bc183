"""Host data as records of tokens: system-call traces and text logs."""
