"""`safekv bench gateway`. It starts in `run.py`."""
