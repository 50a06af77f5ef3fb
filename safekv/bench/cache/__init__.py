"""`safekv bench cache`. It starts in `run.py`."""
