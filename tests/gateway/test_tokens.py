"""Signed tokens, against an identity provider that the test runs."""

import asyncio
import time

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from safekv.gateway import tokens

KEYS = {
    "first": ("RS256", rsa.generate_private_key(65537, 2048)),
    "second": ("ES256", ec.generate_private_key(ec.SECP256R1())),
    "stranger": ("RS256", rsa.generate_private_key(65537, 2048)),
}


class Provider:
    def __init__(self):
        self.url, self.published, self.num_fetches, self.is_down = "", ["first"], 0, False

    async def discovery(self, _):
        return web.json_response({"issuer": self.url, "jwks_uri": f"{self.url}/keys"})

    async def keys(self, _):
        self.num_fetches += 1
        listed = []
        for name in self.published:
            algorithm, key = KEYS[name]
            public = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
            listed.append({**public, "kid": name})
        return web.json_response({"keys": listed}, status=500 if self.is_down else 200)

    def token(self, signer="first", kid=None, signature=None, **changes):
        claims = {"iss": self.url, "aud": "llm", "exp": time.time() + 600, "tenant": "a", **changes}
        claims = {name: value for name, value in claims.items() if value is not None}
        algorithm, key = signature or KEYS[signer]
        return jwt.encode(claims, key, algorithm, headers={"kid": kid or signer})


@pytest.fixture
async def provider(serve):
    provider, app = Provider(), web.Application()
    app.router.add_get("/.well-known/openid-configuration", provider.discovery)
    app.router.add_get("/keys", provider.keys)
    provider.url = await serve(app)
    return provider


@pytest.fixture
def start(start_gateway, provider):
    return lambda **more: start_gateway(jwt={"issuer": provider.url, "audience": "llm", **more})


async def test_a_token_and_a_key_name_the_same_tenant(start, provider):
    for gateway in (await start(), await start(jwks_url=f"{provider.url}/keys")):
        assert await gateway.salt_of(provider.token()) == await gateway.salt_of("key-a")
        assert await gateway.salt_of(provider.token(tenant="c")) != await gateway.salt_of("key-a")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"exp": 1_000_000_000}, "expired"),
        ({"exp": None}, "lacks"),
        ({"exp": [1]}, "malformed"),
        ({"nbf": 9_000_000_000}, "not valid yet"),
        ({"aud": "another"}, "audience"),
        ({"aud": None}, "lacks"),
        ({"iss": "https://other.example"}, "issuer"),
        ({"tenant": None}, "`tenant` claim"),
        ({"tenant": ["a", "b"]}, "`tenant` claim"),
        ({"signature": ("none", None)}, "accepted algorithm"),
        ({"signature": ("HS256", "s" * 32)}, "accepted algorithm"),
        ({"signature": ("RS512", KEYS["first"][1])}, "accepted algorithm"),
        ({"signer": "stranger"}, "does not list"),
        ({"signer": "stranger", "kid": "first"}, "wrong signature"),
        ({"signer": "second", "kid": "first"}, "does not list"),
    ],
)
async def test_a_bad_token_gets_401(start, provider, engine, changes, cause):
    gateway = await start()
    reply = await gateway.send(provider.token(**changes))
    assert (reply.status, engine.received) == (401, [])
    assert cause in reply.text
    assert (await gateway.send(provider.token())).status == 200


@pytest.mark.parametrize("token", ["..", "a.b.c", "é.é.é", "W10.W10.W10"])
async def test_what_only_looks_like_a_token_gets_401(start, token):
    assert (await (await start()).send(token)).status == 401


async def test_a_tokens_user_cannot_become_another(start, provider):
    gateway = await start(user_claim="sub")
    ann, bob = provider.token(sub="ann"), provider.token(sub="bob")
    posing = await gateway.salt_of(bob, headers=[("X-SafeKV-User", "ann")])
    salts = [await gateway.salt_of(credential) for credential in (ann, bob, "key-a")]
    assert len({posing, *salts}) == 4
    assert await gateway.salt_of(ann) == salts[0]
    assert (await gateway.send(provider.token())).status == 401


async def test_keys_rotate_without_a_restart(start, provider, monkeypatch):
    monkeypatch.setattr(tokens, "MIN_REFRESH_SECONDS", 0)
    gateway = await start()
    assert (await gateway.send(provider.token("first"))).status == 200
    provider.published = ["second"]
    assert (await gateway.send(provider.token("second"))).status == 200
    assert (await gateway.send(provider.token("first"))).status == 401


async def test_unknown_keys_do_not_flood_the_provider(start, provider, monkeypatch):
    monkeypatch.setattr(tokens, "MIN_REFRESH_SECONDS", 1000)
    gateway = await start()
    await asyncio.gather(*(gateway.send(provider.token(kid=str(n))) for n in range(20)))
    assert provider.num_fetches == 1


async def test_an_outage_of_the_provider_is_borne_for_a_while(start, provider, monkeypatch):
    monkeypatch.setattr(tokens, "MIN_REFRESH_SECONDS", 0)
    gateway = await start()
    assert (await gateway.send(provider.token())).status == 200
    provider.is_down = True
    assert (await gateway.send(provider.token("second"))).status == 401
    assert (await gateway.send(provider.token())).status == 200
    monkeypatch.setattr(tokens, "MAX_KEY_AGE_SECONDS", 0)
    assert (await gateway.send(provider.token())).status == 503
    assert (await gateway.send("key-a")).status == 200
