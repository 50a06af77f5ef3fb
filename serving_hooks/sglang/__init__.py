"""Selective sharing inside stock SGLang, as a cache back end. docs/sglang.md covers it."""
