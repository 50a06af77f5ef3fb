import pytest
from hypothesis import given
from hypothesis import strategies as st

from serving_hooks.scope import Policy, Scope, derive_salt, pseudonym

SECRET = b"sixteen or more bytes"
callers = st.tuples(st.text("ab", max_size=3), st.text("ab", max_size=3), st.sampled_from(Policy))


@given(st.sets(callers))
def test_each_caller_has_its_own_salt_and_its_accounts_one_vote(callers):
    salts = {derive_salt(SECRET, a, user=u, policy=p): (a, p) for a, u, p in callers}
    assert len(salts) == len(callers)
    for salt, (account, policy) in salts.items():
        assert Scope.from_salt(salt) == Scope(policy, pseudonym(SECRET, account))


@pytest.mark.parametrize("salt", [None, "", "my own", derive_salt(SECRET, "a") + "\n"])
def test_any_other_salt_is_isolated(salt):
    assert Scope.from_salt(salt).policy is Policy.ISOLATED
