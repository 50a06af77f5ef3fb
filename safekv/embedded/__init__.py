"""A small engine on transformers, so that SafeKV runs on a laptop. docs/embedded.md covers it."""
