"""`safekv bench hook`. It starts in `run.py`."""
