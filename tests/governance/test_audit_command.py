import json

import pytest

from detector.evidence import AuditLog, chain
from detector.settings import AdminSettings
from detector.store import SqliteStore
from safekv.cli import main
from safekv.settings import load_settings

SETTINGS = """
gateway:
  salt_secret: a salt secret for the tests
  tenants:
    - name: acme
    - name: "[bold]bolt"
    - {name: cove, group: bank}
detector:
  audit: {folder: audit, key: an audit key for the tests}
"""


@pytest.fixture
def audit(tmp_path, capsys):
    config = tmp_path / "safekv.yaml"
    config.write_text(SETTINGS)
    settings = load_settings(config)
    log, account = AuditLog(settings.detector.audit), settings.gateway.pseudonym_of
    for pair in [("acme", "[bold]bolt"), ("acme", "cove"), ("cove", "acme"), ("acme", "unlisted")]:
        lender, borrower = map(account, pair)
        log.append("loan", prefix="ab", blocks=3, lender=lender, borrower=borrower, count=2)
    log.append("loan", prefix="cd", declared="agent", blocks=5, borrower=account("acme"), count=7)
    log.append("gap", cause="an engine's queue was full")
    log.close()

    def run(*words):
        status = main(["audit", *words, "--config", str(config)])
        out = capsys.readouterr().out
        return status, json.loads(out) if "--json" in words else out

    run.head, run.account = log.head, account
    return run


def test_the_report_reads_loans_with_a_lender_as_old_logs_have_them_and_without(audit):
    status, report = audit("report", "acme", "--json")
    borrowers = [loan["borrower"] for loan in report["loans"]]
    assert (status, borrowers) == (0, ["[bold]bolt", "group:bank", audit.account("unlisted")])
    table = audit("report", "acme")[1]
    assert "[bold]bolt" in table
    assert "queue was full" in table
    assert [(loan["prefix"], loan["count"]) for loan in report["borrowed"]] == [
        ("ab", 2),
        ("cd", 7),
    ]
    assert "cd (agent)" in table
    assert "Nobody borrowed from" in audit("report", "[bold]bolt")[1]


def test_the_report_finds_the_secret_that_up_made(audit, tmp_path):
    config = tmp_path / "safekv.yaml"
    config.write_text(SETTINGS.replace("  salt_secret: a salt secret for the tests\n", ""))
    assert audit("report", "acme")[0] == 2
    store = SqliteStore(load_settings(config).state_dir)
    store.save("secrets", {"salt": b"a salt secret for the tests"})
    store.flush()
    assert len(audit("report", "acme", "--json")[1]["loans"]) == 3


@pytest.mark.parametrize(
    ("flag", "year", "num_loans"),
    [("--since", 2000, 3), ("--since", 2999, 0), ("--until", 2000, 0), ("--until", 2999, 3)],
)
def test_the_report_keeps_to_a_period(audit, flag, year, num_loans):
    assert len(audit("report", "acme", flag, f"{year}-01-01", "--json")[1]["loans"]) == num_loans


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [
        ({"admin": "a" * 16}, "is not `admin`"),
        ({"ada\n": "a" * 16}, "up to 64 letters"),
        ({"ada": "a" * 16, "bob": "a" * 16}, "must differ"),
        ({"ada": "r" * 16}, "must differ"),
        ({"ada": "short"}, "at least 16 bytes"),
    ],
)
def test_named_tokens_must_tell_their_holders_apart(tokens, cause):
    with pytest.raises(ValueError, match=cause):
        AdminSettings(named_tokens=tokens, read_token="r" * 16)


def test_both_commands_fail_on_an_edited_log(audit, tmp_path):
    status, result = audit("verify", "--head", audit.head, "--json")
    assert (status, result["head"], len(result["gaps"])) == (0, audit.head, 1)
    assert audit("verify", "--head", "7")[0] == 2

    [path] = chain.files_in(tmp_path / "audit")
    path.write_text(path.read_text().replace('"count":2', '"count":1', 1))
    status, result = audit("verify", "--json")
    assert (status, result["head"], len(result["faults"])) == (1, None, 1)
    assert "record 3 was edited" in result["faults"][0]
    assert audit("report", "acme")[0] == 1
