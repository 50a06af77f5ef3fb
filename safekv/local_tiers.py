"""The tiers in a command's own process, set up to judge as the detector does."""

import secrets

from detector.allowed import stored_values
from detector.store import StoreError
from safekv.errors import UserError
from safekv.settings import Settings
from serving_hooks.scope import validator_salt
from tiers.cascade import Cascade


def local_cascade(settings: Settings, allowed: list[str] | None = None) -> Cascade:
    """Without `allowed`, the values that the state folder allows pass.

    Tier 3 asks under a salt that a hooked engine does not count as a tenant's traffic.
    """
    try:
        allowed = stored_values(settings.state_dir) if allowed is None else allowed
    except StoreError as error:
        raise UserError(error) from None
    salt = validator_salt(secrets.token_bytes(), "")
    cascade = Cascade(settings.detector, settings.state_dir, salt)
    cascade.rules = cascade.rules.allowing(allowed)
    return cascade
