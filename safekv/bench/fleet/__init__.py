"""`safekv bench fleet`. It starts in `run.py`."""
