"""The papers' defences. They read the core and its events, and return orders."""
