"""`safekv bench sharing`. It starts in `run.py`."""
