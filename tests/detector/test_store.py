import random
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing

import pytest

from detector.state_lock import StateLock
from detector.store import FILE_NAME, VERSION, SqliteStore, StoreError
from safekv.cli import main
from serving_hooks.blocks import pack_tokens
from serving_hooks.scope import pseudonym
from tests.scheduler.world import World

WRITER = """
import itertools, pathlib, sys
from detector.store import SqliteStore
store = SqliteStore(pathlib.Path(sys.argv[1]))
for number in itertools.count():
    store.save("rows", {str(key): str(number).encode() for key in range(500)})
    store.flush()
    print(number, flush=True)
"""


@pytest.mark.parametrize("seed", range(5))
def test_a_kill_at_any_moment_leaves_the_last_flush_or_the_next_one_whole(tmp_path, seed):
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE
    ) as writer:
        first = writer.stdout.readline()
        time.sleep(random.Random(seed).uniform(0, 0.1))
        writer.kill()
        last = int([first, *writer.stdout][-1])
    values = list(SqliteStore(tmp_path).load("rows").values())
    assert values in ([str(number).encode()] * 500 for number in (last, last + 1))


def test_secrets_and_usage_outlast_a_restart_and_only_their_owner_reads_them(tmp_path):
    secrets = set()
    for _ in range(2):
        store = SqliteStore(tmp_path / "state")
        secrets.add(store.secret("salt"))
        store.add_usage("account", "2026-01-01", "model", (10, 4, 2))
        store.flush()
    assert len(secrets) == 1 and store.secret("token") not in secrets
    [row] = store.usage()
    assert (row["prompt_tokens"], row["own_tokens"], row["borrowed_tokens"]) == (20, 8, 4)
    assert stat.S_IMODE(store.path.stat().st_mode) == 0o600


def test_the_gateways_checks_that_version_1_stored_are_no_usage(tmp_path):
    store = SqliteStore(tmp_path)
    for account in ("account", pseudonym(bytes(16), "upstream check")):
        store.add_usage(account, "2026-01-01", "", (10, 4, 0))
    assert [row["account"] for row in store.usage()] == ["account"]


def test_changes_wait_while_the_file_is_gone(tmp_path):
    store = SqliteStore(tmp_path)
    store.path.rename(moved := tmp_path / "moved")
    store.save("rows", {"key": b"value"})
    store.flush()
    assert str(store.path) in store.error
    moved.rename(store.path)
    store.flush()
    assert store.error is None and store.load("rows") == {"key": b"value"}


def newer(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {VERSION + 1}")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (newer, "newer SafeKV"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(b"not a database" * 100), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "malformed|damaged"),
    ],
)
@pytest.mark.parametrize("command", ["up", "detector"])
def test_a_file_that_cannot_be_used_is_named_and_left_alone(
    tmp_path, monkeypatch, capsys, spoil, cause, command
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    spoil(path := SqliteStore(tmp_path / "safekv").path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=cause):
        SqliteStore(path.parent)
    assert main([command]) == 2
    assert str(path) in capsys.readouterr().err
    assert path.read_bytes() == before


def test_it_holds_no_text_and_no_digest_that_a_guess_could_be_tested_against(tmp_path):
    class WorldOnDisk(World):
        def open_store(self):
            return SqliteStore(tmp_path)

    world, texts = WorldOnDisk(), ["a prefix that is demoted.", "one that stays promoted."]
    world.share(texts[0])
    world.core.demote_all()
    world.share(texts[1])
    world.store.flush()
    assert world.store.load("demotions") and world.store.load("votes")
    stored = (tmp_path / FILE_NAME).read_bytes()
    for text in texts:
        tokens = pack_tokens(text.encode())
        digest = next(world.model.digests(tokens))
        for form in (text[:8].encode(), tokens[:16], digest[:8], digest[:8].hex().encode()):
            assert form not in stored


def test_a_flipped_bit_is_refused_or_changes_nothing(tmp_path):
    def content(store):
        return store.load("demotions"), store.load("switches"), store.usage()

    store, draw = SqliteStore(tmp_path), random.Random(0)
    store.save("demotions", {f"{number}": draw.randbytes(100) for number in range(80)})
    store.save("switches", {"mode": b'["off","live"]'})
    store.add_usage("account", "2026-01-01", "model", (10, 4, 2))
    store.flush()
    right, clean = content(store), store.path.read_bytes()
    used = [place for place in range(len(clean)) if any(clean[max(0, place - 4) : place + 4])]
    num_refused = 0
    for place in [*range(100), *draw.sample(used, 500)]:
        damaged = bytearray(clean)
        damaged[place] ^= 1 << draw.randrange(8)
        store.path.write_bytes(damaged)
        try:
            assert content(SqliteStore(tmp_path)) == right
        except StoreError as error:
            assert "restore it from a backup" in str(error)
            num_refused += 1
    assert num_refused > 400


@pytest.mark.parametrize("command", ["up", "detector"])
def test_a_second_detector_on_one_folder_is_refused(tmp_path, monkeypatch, capsys, command):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with closing(StateLock(tmp_path / "safekv")):
        assert main([command]) == 2
    assert "another detector runs" in capsys.readouterr().err
    StateLock(tmp_path / "safekv").close()


def test_state_of_version_1_is_migrated_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
        database.executescript("""
            CREATE TABLE entries (kind TEXT, key TEXT, value BLOB NOT NULL,
                PRIMARY KEY (kind, key)) WITHOUT ROWID;
            CREATE TABLE usage (account TEXT, day TEXT, kind TEXT, tokens INTEGER NOT NULL,
                PRIMARY KEY (account, day, kind)) WITHOUT ROWID;
            INSERT INTO entries VALUES ('secrets', 'salt', X'6162');
            INSERT INTO usage VALUES ('account', '2026-01-01', 'own_tokens', 7);
            PRAGMA user_version = 1;""")
    for _ in ("migrated", "opened again"):
        store = SqliteStore(tmp_path)
        assert store.secret("salt") == "ab"
        assert store.usage() == [
            {"account": "account", "day": "2026-01-01", "model": "", "own_tokens": 7}
        ]
