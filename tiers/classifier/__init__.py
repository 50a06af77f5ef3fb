"""Tier 2: the token classifier."""
