from safekv import demo
from serving_hooks.scope import Policy, derive_salt

TENANTS = demo.TENANTS
"""A, B, C, E and F vote. D, G and the guessers have the default policy."""
SALT_SECRET = "a secret for the end-to-end tests"
SALT_OF_A = derive_salt(SALT_SECRET.encode(), "tenant:A", policy=Policy.DETECTED)
ADAPTERS = ("legal", SALT_OF_A)


def is_seeded(status):
    """Whether every engine has pinned all that it is going to."""
    return all(one["pinned_tokens"] and not one["seeding_tokens"] for one in status["engines"])
