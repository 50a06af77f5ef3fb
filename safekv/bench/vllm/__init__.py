"""Real vLLM servers and stepped schedulers, for benchmarks and tests."""
