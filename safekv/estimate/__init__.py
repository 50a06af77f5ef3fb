"""Replays a request log with no engine, to show what SafeKV would save and what it would expose."""
