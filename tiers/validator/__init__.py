"""Tier 3: the serving LLM, which settles the doubts of Tier 2."""
