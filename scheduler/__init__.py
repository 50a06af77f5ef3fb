"""What to judge and what to share, as plain objects with an injected clock and no I/O."""
