"""The `safekv` command line, its settings file, and the benchmarks."""
