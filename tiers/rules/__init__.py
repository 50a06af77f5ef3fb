"""Tier 1: patterns, checksums and keyword lists."""
