"""`safekv keys`: API keys and policies. A key is shown once, and only its hash is kept."""

import argparse
import json
import sys
from pathlib import Path

from safekv.commands.options import add_config, add_json
from safekv.errors import UserError
from safekv.gateway.key_file import KeyFile, KeyRecord, editing_keys, read_keys
from safekv.gateway.names import clean_name
from safekv.gateway.settings import GatewaySettings
from safekv.gateway.tenants import Tenants
from safekv.settings import load_settings
from serving_hooks.scope import Policy

_POLICY_HELP = "what the tenant shares, under all of its keys; only `detected` tenants vote"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    add = actions.add_parser("add", help="make a key, save its hash, and print it")
    policy = actions.add_parser("policy", help="set a tenant's policy, and make no key")
    for subparser, name in ((add, "--policy"), (policy, "policy")):
        subparser.add_argument("tenant", help="the tenant's name")
        subparser.add_argument(
            name, type=str.lower, choices=list(map(str, Policy)), help=_POLICY_HELP
        )
    listing = actions.add_parser("list", help="show each key's id, policy and tenant")
    revoke = actions.add_parser("revoke", help="end a key, on every replica that reads the file")
    revoke.add_argument("id", help="as `list` shows it")
    for subparser, action in ((add, _add), (policy, _policy), (listing, _list), (revoke, _revoke)):
        subparser.set_defaults(action=action)
        add_config(subparser)
    add_json(add)
    add_json(listing)


def run(arguments: argparse.Namespace) -> int:
    settings = load_settings(arguments.config).gateway
    try:
        arguments.action(settings, arguments)
    except ValueError as error:
        raise UserError(error) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"{settings.keys_file}: {error.strerror}") from None
    return 0


def _add(settings: GatewaySettings, arguments: argparse.Namespace) -> None:
    with editing_keys(_keys_file(settings)) as file:
        key, record = file.add_key(arguments.tenant)
        if arguments.policy:
            _set_policy(settings, file, record.tenant, Policy(arguments.policy))
        policy = Tenants(settings, file).named(record.tenant).policy
    print(
        f"Added key {record.id} for {record.tenant!r}, whose policy is `{policy}`."
        " It cannot be shown again.",
        file=sys.stderr,
    )
    row = {**_row(record, policy), "hash": record.hash, "key": key}
    print(json.dumps(row) if arguments.json else key)


def _policy(settings: GatewaySettings, arguments: argparse.Namespace) -> None:
    name = clean_name(arguments.tenant)
    with editing_keys(_keys_file(settings)) as file:
        has_key = any(record.tenant == name for record in [*file.keys, *_in_settings(settings)])
        if not (has_key or settings.jwt or settings.proxy):
            raise UserError(f"{name!r} has no key: check its spelling with `safekv keys list`")
        _set_policy(settings, file, name, Policy(arguments.policy))
    print(f"The policy of {name!r} is now `{arguments.policy}`.", file=sys.stderr)


def _set_policy(settings: GatewaySettings, file: KeyFile, name: str, policy: Policy) -> None:
    file.policies[name] = policy
    if (stricter := Tenants(settings, file).named(name).policy) is not policy:
        raise UserError(
            f"the settings hold {name!r} or its group to `{stricter}`: change gateway.tenants"
        )


def _list(settings: GatewaySettings, arguments: argparse.Namespace) -> None:
    file = read_keys(settings.keys_file)
    try:
        owners = Tenants(settings, file).by_key_hash
    except ValueError as error:
        # The list is how the operator finds the key to revoke.
        print(f"safekv: {error}", file=sys.stderr)
        owners = {}
    rows = [
        _row(record, owners[record.hash].policy if owners else None)
        for record in [*_in_settings(settings), *file.keys]
    ]
    if arguments.json:
        print(json.dumps(rows, indent=2))
        return
    line = "{:<14}{:<22}{:<10}{}".format
    print(line("id", "created", "policy", "tenant"))
    for row in rows:
        print(
            line(
                row["id"], row["created"] or "in the settings", row["policy"] or "?", row["tenant"]
            )
        )


def _revoke(settings: GatewaySettings, arguments: argparse.Namespace) -> None:
    key_id = arguments.id.strip().lower()
    if any(record.id == key_id for record in _in_settings(settings)):
        raise UserError(
            "this key is in the settings file: delete it there, and restart the gateway"
        )
    with editing_keys(_keys_file(settings)) as file:
        kept = [record for record in file.keys if record.id != key_id]
        if len(kept) == len(file.keys):
            raise UserError("no key has this id; `safekv keys list` shows them")
        file.keys = kept
    print(f"Revoked key {key_id}.", file=sys.stderr)


def _keys_file(settings: GatewaySettings) -> Path:
    if settings.keys_file is None:
        raise UserError(
            "gateway.keys_file is not set: name the settings file with --config,"
            " or write one with `safekv init`"
        )
    return settings.keys_file


def _in_settings(settings: GatewaySettings) -> list[KeyRecord]:
    return [KeyRecord(tenant.name, key) for tenant in settings.tenants for key in tenant.key_hashes]


def _row(record: KeyRecord, policy: Policy | None) -> dict[str, str | None]:
    return {
        "id": record.id,
        "tenant": record.tenant,
        "created": record.created or None,
        "policy": policy,
    }
