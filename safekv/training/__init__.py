"""Trains Tier 2's default model, on labelled JSON Lines and on generated text."""
