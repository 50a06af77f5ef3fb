"""`safekv bench agents`. It starts in `run.py`."""
