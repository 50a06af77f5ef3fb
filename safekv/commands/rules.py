"""`safekv rules`: tries a rule set out, or has a running detector reload its own."""

import argparse
from pathlib import Path

from safekv.commands import remote
from safekv.commands.options import add_config
from safekv.settings import load_settings
from tiers.rules.rule_set import RuleSet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    test = actions.add_parser("test", help="check rules as a reload would, and change nothing")
    test.add_argument("files", nargs="*", type=Path, help="in place of those in the settings")
    test.add_argument("--text", action="append", default=[], help="show what this would match")
    add_config(test)
    remote.add_remote(actions.add_parser("reload", help="have the detector read its rules again"))


def run(arguments: argparse.Namespace) -> int:
    if arguments.action == "reload":
        answer = remote.post(arguments, "rules/reload")
        print(
            f"Rules {answer['version']} are {'now in force' if answer['changed'] else 'unchanged'}."
        )
        return 0

    settings = load_settings(arguments.config).detector.tier1
    if arguments.files:
        settings = settings.model_copy(update={"files": tuple(arguments.files)})
    rules = RuleSet.load(settings)
    print(f"Rules {rules.version} are valid.")
    for number, text in enumerate(arguments.text, 1):
        match = rules.first_match(text)
        result = f"{match.reason} matches from character {match.start}" if match else "no match"
        print(f"Text {number}: {result}")
    return 0
