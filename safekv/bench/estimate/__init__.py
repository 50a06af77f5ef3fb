"""`safekv bench estimate`. It starts in `run.py`."""
