"""`safekv bench probes`. It starts in `run.py`."""
