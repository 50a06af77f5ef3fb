"""`safekv bench validator`. It starts in `run.py`."""
