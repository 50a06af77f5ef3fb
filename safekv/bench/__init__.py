"""Stories and benchmarks, run against servers that they start themselves."""
