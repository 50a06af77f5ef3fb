"""`safekv keys`: add, list and revoke API keys. A key is shown once, and only its hash is kept."""

import argparse
import json
import sys
from datetime import UTC, datetime

from safekv.commands.options import add_config, add_json
from safekv.errors import UserError
from safekv.gateway.key_file import KeyRecord, editing_keys, read_keys
from safekv.gateway.keys import hash_key, new_key
from safekv.gateway.settings import GatewaySettings
from safekv.settings import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    add = actions.add_parser("add", help="make a key, and print it")
    add.add_argument("tenant")
    listing = actions.add_parser("list", help="show each key's id and tenant")
    revoke = actions.add_parser("revoke", help="end a key, on every replica that reads the file")
    revoke.add_argument("id", help="as `list` shows it")
    for subparser, action in ((add, _add), (listing, _list), (revoke, _revoke)):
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
    key = new_key()
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    record = KeyRecord(arguments.tenant, hash_key(key), now)
    if settings.keys_file:
        with editing_keys(settings.keys_file) as records:
            records.append(record)
        note = f"Added key {record.id} for {record.tenant!r}. It cannot be shown again."
    else:
        note = (
            "Nothing was saved, since gateway.keys_file is not set. To use this key, add"
            f" {record.hash} to the tenant's key_hashes."
        )
    print(note, file=sys.stderr)
    print(json.dumps({**_row(record), "hash": record.hash, "key": key}) if arguments.json else key)


def _list(settings: GatewaySettings, arguments: argparse.Namespace) -> None:
    records = [
        *_in_settings(settings),
        *(read_keys(settings.keys_file) if settings.keys_file else []),
    ]
    if arguments.json:
        print(json.dumps([_row(record) for record in records], indent=2))
        return
    print(f"{'id':<14}{'created':<22}tenant")
    for record in records:
        print(f"{record.id:<14}{record.created or 'in the settings':<22}{record.tenant}")


def _revoke(settings: GatewaySettings, arguments: argparse.Namespace) -> None:
    key_id = arguments.id.strip().lower()
    if any(record.id == key_id for record in _in_settings(settings)):
        raise UserError(
            "this key is in the settings file: delete it there, and restart the gateway"
        )
    if settings.keys_file is None:
        raise UserError("gateway.keys_file is not set; name the settings file with --config")
    with editing_keys(settings.keys_file) as records:
        kept = [record for record in records if record.id != key_id]
        if len(kept) == len(records):
            raise UserError("no key has this id; `safekv keys list` shows them")
        records[:] = kept
    print(f"Revoked key {key_id}.", file=sys.stderr)


def _in_settings(settings: GatewaySettings) -> list[KeyRecord]:
    return [KeyRecord(tenant.name, key) for tenant in settings.tenants for key in tenant.key_hashes]


def _row(record: KeyRecord) -> dict[str, str | None]:
    return {"id": record.id, "tenant": record.tenant, "created": record.created or None}
