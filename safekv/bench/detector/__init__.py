"""`safekv bench detector`. It starts in `run.py`."""
