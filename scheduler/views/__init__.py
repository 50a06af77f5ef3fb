"""Rows, explanations, figures and audit records. They read the core, and decide nothing."""
