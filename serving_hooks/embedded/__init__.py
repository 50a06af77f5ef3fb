"""A small OpenAI-style engine on transformers, so that SafeKV runs on a laptop."""
