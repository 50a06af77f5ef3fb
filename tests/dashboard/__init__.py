"""A package, so that one detector serves these tests and ends with them."""
