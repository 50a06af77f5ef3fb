"""Default settings and rules. Installed as the package `safekv_configs`."""
