"""Keys, a trusted proxy, end users and the salt's derivation."""

import asyncio
import json

import pytest
from pydantic import ValidationError

from safekv.cli import main
from safekv.gateway import identity
from safekv.gateway.keys import hash_key
from safekv.gateway.settings import GatewaySettings
from serving_hooks.scope import Policy, Scope, derive_salt

PROXY = {"secret": "the secret of the proxy"}
FROM_PROXY = ("X-SafeKV-Proxy-Secret", PROXY["secret"])


def as_user(name):
    return [("X-SafeKV-User", name)]


@pytest.mark.parametrize(
    ("account", "user", "policy", "salt"),
    [
        (
            "tenant:acme",
            "",
            "detected",
            "skv1-detected-da1eff10f634b2d8ac15f4b823a7e7ec-60f1e965c21ee11e95310080bf288701",
        ),
        (
            "tenant:acme",
            "zoë",
            "detected",
            "skv1-detected-da1eff10f634b2d8ac15f4b823a7e7ec-df4674660c7aa439020f1888decd348a",
        ),
        (
            "group:bank",
            "",
            "isolated",
            "skv1-isolated-a4d3301dbda168c3919230a738d4bc80-9e368bdaaf06c878790ca20a73390a13",
        ),
    ],
)
def test_the_published_vectors_hold(account, user, policy, salt):
    secret = b"0123456789abcdef0123456789abcdef"
    assert derive_salt(secret, account, user=user, policy=Policy(policy)) == salt


async def test_the_gateway_derives_what_the_public_function_does(gateway):
    secret = gateway.settings.salt_secret.get_secret_value().encode()
    salt = await gateway.salt_of("key-a", headers=as_user("ann"))
    assert salt == derive_salt(secret, "tenant:a", user="ann")


async def test_a_user_narrows_the_scope_and_stays_in_the_account(start_gateway):
    gateway = await start_gateway(["a", "ab"])
    salts = [await gateway.salt_of("key-a", headers=as_user(user)) for user in ("", "bc", "d")]
    assert len(set(salts)) == 3
    assert len({Scope.from_salt(salt) for salt in salts}) == 1
    assert await gateway.salt_of("key-a", headers=as_user("bc")) == salts[1]
    assert (await gateway.salt_of("key-ab", headers=as_user("c")))[-32:] != salts[1][-32:]


async def test_a_new_secret_gives_new_scopes_and_no_second_vote(start_gateway):
    before = await start_gateway()
    after = await start_gateway(salt_secret="n" * 32, pseudonym_secret=before.settings.salt_secret)
    old, new = await before.salt_of("key-a"), await after.salt_of("key-a")
    assert old != new == await after.salt_of("key-a")
    assert Scope.from_salt(old) == Scope.from_salt(new)
    assert Scope.from_salt(new).account == after.settings.pseudonym_of("a")


async def test_a_proxy_is_believed_only_with_its_secret(start_gateway):
    gateway = await start_gateway(proxy=PROXY)
    a, b = await gateway.salt_of("key-a"), await gateway.salt_of("key-b")
    names_a = ("X-SafeKV-Tenant", "a")
    assert await gateway.salt_of(None, headers=[FROM_PROXY, names_a]) == a
    assert await gateway.salt_of("key-b", headers=[names_a]) == b
    for headers in ([names_a], [names_a, (FROM_PROXY[0], "wrong")], [names_a, (FROM_PROXY[0], "")]):
        assert (await gateway.send(None, headers=headers)).status == 401


@pytest.mark.parametrize("names", [[], [""], ["a", "b"], ["a, b"], ["x" * 257]])
async def test_a_proxy_must_name_exactly_one_tenant(start_gateway, engine, names):
    gateway = await start_gateway(proxy=PROXY)
    headers = [FROM_PROXY, *(("X-SafeKV-Tenant", name) for name in names)]
    assert (await gateway.send(None, headers=headers)).status in (400, 401)
    assert not engine.received


async def test_two_credentials_in_one_header_are_refused(gateway, engine):
    reply = await gateway.send("key-b", headers=[("Authorization", "Bearer key-a")])
    assert (reply.status, engine.received) == (400, [])


async def test_the_default_policy_holds_unless_a_tenant_has_its_own(start_gateway):
    tenants = ["a", {"name": "b", "policy": "detected"}]
    gateway = await start_gateway(tenants, proxy=PROXY, default_policy="isolated")
    salts = [
        await gateway.salt_of(None, headers=[FROM_PROXY, ("X-SafeKV-Tenant", name)])
        for name in ("a", "b", "unlisted")
    ]
    assert [salt.split("-")[1] for salt in salts] == ["isolated", "detected", "isolated"]


async def test_keys_come_and_go_without_a_restart(
    start_gateway, tmp_path, capsys, caplog, monkeypatch
):
    monkeypatch.setattr(identity, "RELOAD_SECONDS", 0.01)
    config, file = tmp_path / "safekv.yaml", tmp_path / "keys.json"
    config.write_text("gateway:\n  keys_file: keys.json\n")

    def keys(*words):
        assert main(["keys", *words, "--config", str(config)]) == 0
        return capsys.readouterr().out.strip()

    async def until(status, key):
        async with asyncio.timeout(60):
            while (await gateway.send(key)).status != status:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    first = keys("add", "a")
    gateway = await start_gateway([], keys_file=file)
    second = json.loads(keys("add", "a", "--json"))
    await until(200, second["key"])
    assert await gateway.salt_of(first) == await gateway.salt_of(second["key"])
    assert first not in file.read_text() + keys("list")

    keys("revoke", second["id"])
    await until(401, second["key"])
    assert [row["tenant"] for row in json.loads(keys("list", "--json"))] == ["a"]
    assert main(["keys", "revoke", second["id"], "--config", str(config)]) == 2

    file.write_text("{")
    assert main(["keys", "add", "b", "--config", str(config)]) == 2
    assert file.read_text() == "{"
    while "keys stay as they were" not in caplog.text:
        await until(200, first)
    await until(200, first)
    file.unlink()
    await until(401, first)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tenants": [{"name": "a"}, {"name": "a"}]}, "listed twice"),
        ({"tenants": [{"name": "a", "key_hashes": ["skv-key"]}]}, "never the key"),
        ({"tenants": [{"name": n, "key_hashes": [hash_key("k")]} for n in "ab"]}, "same key"),
        (
            {"tenants": [{"name": p, "group": "g", "policy": p} for p in ("isolated", "detected")]},
            "differ in policy",
        ),
        ({"salt_secret": "short"}, "at least 16 bytes"),
        ({"upstream": "engine:8000"}, "http://"),
        ({"jwt": {"issuer": "http://login.example", "audience": "a"}}, "over https"),
        (
            {"jwt": {"issuer": "https://a.example", "audience": "a", "algorithms": ["none"]}},
            "RS256",
        ),
    ],
)
def test_settings_that_would_mislead_are_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        GatewaySettings.model_validate(settings)
