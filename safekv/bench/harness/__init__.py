"""What the benchmarks have in common: simulated and real set-ups, rivals, and statistics."""
