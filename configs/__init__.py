"""Default settings, rule sets and deployment files, and the loader of files that users write."""
