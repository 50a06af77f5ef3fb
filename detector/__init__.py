"""The detection service: a ZeroMQ ingress, the tiers as Ray actors, and the admin API."""
