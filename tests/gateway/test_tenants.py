"""Policies from the command line, the count of voters, and names that are spelled almost alike."""

import asyncio
import json

import pytest

from safekv.cli import main
from safekv.gateway import identity
from safekv.gateway.keys import hash_key
from safekv.gateway.settings import GatewaySettings
from safekv.gateway.tenants import Tenants, too_few_voters
from serving_hooks.scope import Scope

PROXY = {"secret": "the secret of the proxy"}
CLINIC = {"name": "clínic", "policy": "isolated"}
ALMOST_CLINIC = ["Clínic", "cli\u0301nic", "clí\u200dnic", "ｃlínic", "clí nic"]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "keys.json"


@pytest.fixture
def keys(tmp_path, capsys):
    """Runs `safekv keys`, and returns its status, its output and its messages."""

    def run(*words, **gateway):
        config = tmp_path / "safekv.yaml"
        config.write_text(json.dumps({"gateway": {"keys_file": "keys.json", **gateway}}))
        status = main(["keys", *words, "--config", str(config)])
        out, err = capsys.readouterr()
        return status, out.strip(), err

    return run


def write_keys(file, *tenants, **more):
    """In the first version's format, unless `more` says otherwise. A key is its tenant's name."""
    records = [{"tenant": name, "hash": hash_key(name.strip())} for name in tenants]
    file.write_text(json.dumps({"version": 1, "keys": records, **more}))


async def policy_of(gateway, key, **options):
    return Scope.from_salt(await gateway.salt_of(key, **options)).policy


def from_proxy(name):
    return [("X-SafeKV-Proxy-Secret", PROXY["secret"]), ("X-SafeKV-Tenant", name)]


async def test_a_policy_holds_for_every_key_and_needs_no_restart(
    start_gateway, keys, file, monkeypatch
):
    monkeypatch.setattr(identity, "RELOAD_SECONDS", 0.01)
    first, other = keys("add", "a")[1], keys("add", "b")[1]
    gateway = await start_gateway([], keys_file=file, proxy=PROXY)

    async def until(policy):
        async with asyncio.timeout(60):
            while await policy_of(gateway, first) != policy:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    assert await policy_of(gateway, first) == "borrows"
    second = keys("add", "a", "--policy", "Detected")[1]
    await until("detected")
    assert [await policy_of(gateway, key) for key in (second, other)] == ["detected", "borrows"]
    assert "`detected`" in keys("add", "a")[2]

    assert keys("policy", "a", "isolated")[:2] == (0, "")
    await until("isolated")
    listed = {(row["tenant"], row["policy"]) for row in json.loads(keys("list", "--json")[1])}
    assert listed == {("a", "isolated"), ("b", "borrows")}

    file.unlink()
    while (await gateway.send(first)).status == 200:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert await policy_of(gateway, None, headers=from_proxy("a")) == "isolated"


@pytest.mark.parametrize("in_settings", ["isolated", "detected"])
async def test_of_two_policies_the_stricter_holds_for_the_whole_group(
    start_gateway, file, in_settings
):
    write_keys(file, version=2, policies={"a ": "Declared "})
    tenants = [{"name": name, "group": "g", "policy": in_settings} for name in "ab"]
    gateway = await start_gateway(tenants, keys_file=file)
    assert await gateway.salt_of("key-a") == await gateway.salt_of("key-b")
    assert await policy_of(gateway, "key-b") == in_settings.replace("detected", "declared")


@pytest.mark.parametrize(
    ("words", "gateway", "cause"),
    [
        (["add", "clínic", "--policy", "detected"], {"tenants": [CLINIC]}, "`isolated`"),
        (["add", "CLÍNIC"], {"tenants": [CLINIC]}, "spelled almost like"),
        (["add", "Acme", "--policy", "isolated"], {}, "spelled almost like"),
        (["add", " "], {}, "printable characters"),
        (["policy", "acne", "isolated"], {}, "check its spelling"),
    ],
)
def test_a_refused_change_saves_nothing_and_prints_no_key(keys, file, words, gateway, cause):
    write_keys(file, "acme")
    before = file.read_text()
    status, out, err = keys(*words, **gateway)
    assert (status, out, cause in err, file.read_text()) == (2, "", True, before)


def test_no_key_is_printed_with_nowhere_to_save_it(keys, capsys):
    assert keys("add", "a", keys_file="missing/keys.json")[:2] == (2, "")
    assert main(["keys", "add", "a"]) == 2
    out, err = capsys.readouterr()
    assert (out, "safekv init" in err) == ("", True)


@pytest.mark.parametrize("pad", ["{} ", " {}", "{}\t", "{}\xa0", "{}\r"])
async def test_spaces_around_a_name_escape_no_policy(start_gateway, file, pad):
    write_keys(file, pad.format("clínic"), "bank", "shop")
    tenants = [CLINIC, {"name": pad.format("bank"), "policy": "declared"}]
    gateway = await start_gateway(tenants, keys_file=file, default_policy="detected")
    policies = [await policy_of(gateway, key) for key in ("clínic", "bank", "shop")]
    assert policies == ["isolated", "declared", "detected"]
    assert gateway.settings.pseudonym_of(pad.format("bank")) == gateway.settings.pseudonym_of(
        "bank"
    )


@pytest.mark.parametrize("name", ALMOST_CLINIC)
async def test_another_spelling_is_refused_until_it_is_listed(start_gateway, keys, file, name):
    gateway = await start_gateway([CLINIC], proxy=PROXY)
    assert (await gateway.send(None, headers=from_proxy(name))).status == 401
    gateway = await start_gateway([CLINIC, name], proxy=PROXY)
    assert await policy_of(gateway, None, headers=from_proxy(name)) == "borrows"

    write_keys(file, name)
    with pytest.raises(ValueError, match="spelled almost like"):
        await start_gateway([CLINIC], keys_file=file)
    (row,) = json.loads(keys("list", "--json", tenants=[CLINIC])[1])
    assert keys("revoke", row["id"], tenants=[CLINIC])[0] == 0
    await start_gateway([CLINIC], keys_file=file)


@pytest.mark.parametrize("second", ["a", "a "])
def test_a_file_with_two_policies_for_a_tenant_is_refused(keys, file, second):
    policies = f'{{"a": "isolated", "{second}": "detected"}}'
    file.write_text(f'{{"version": 2, "keys": [], "policies": {policies}}}')
    assert keys("list")[0] == 2


def test_one_customer_gets_no_second_vote_from_a_misspelled_group():
    with pytest.raises(ValueError, match="spelled almost alike"):
        GatewaySettings(tenants=[{"name": name, "group": name} for name in ("bank", "Bank")])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 2),
        ({"proxy": PROXY}, 3),
        ({"default_policy": "detected"}, 3),
        ({"default_policy": "detected", "proxy": PROXY}, None),
    ],
)
def test_voters_are_the_detected_accounts_that_can_sign_in(file, changes, expected):
    write_keys(
        file, "a", "b", "c", "d", version=2, policies={"c": "detected", "keyless": "detected"}
    )
    group = [{"name": name, "group": "g", "policy": "detected"} for name in "ab"]
    num_voters = Tenants.load(
        GatewaySettings(tenants=group, keys_file=file, **changes)
    ).count_voters()
    assert num_voters == expected
    assert bool(too_few_voters(num_voters, 3)) == (expected == 2)
