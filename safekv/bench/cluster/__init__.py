"""`safekv bench cluster`. It starts in `run.py`."""
