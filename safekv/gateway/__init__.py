"""The authenticating proxy that gives each request its derived salt."""
