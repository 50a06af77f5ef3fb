"""`safekv bench workloads`. It starts in `run.py`."""
