"""Checks on a running deployment that tenants miss each other's prompts and hit their own."""
