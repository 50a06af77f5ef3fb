"""Public texts and invented secrets to send."""
