import os
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.evidence import AuditLog, AuditSettings, chain
from detector.evidence.chain import Head
from detector.evidence.reader import Reader

KEY = "an audit key for the tests alone"
PRELUDE = f"""
import itertools, resource, sys, time
from detector.evidence import AuditLog, AuditSettings, log
settings = AuditSettings(folder=sys.argv[1], key={KEY!r})
"""


def write(folder, counts, **changes):
    log = AuditLog(AuditSettings(**{"folder": folder, "key": KEY, **changes}))
    for count in counts:
        log.append("loan", count=count)
    log.close()
    return Head.parse(log.head)


def read(folder, saved_head=None, key=KEY):
    reader = Reader(folder, key.encode(), saved_head)
    return list(reader), "\n".join(reader.faults)


def counts_in(records):
    return [record["count"] for record in records if record["kind"] == "loan"]


def test_records_come_back_in_order_across_files_and_runs(tmp_path):
    write(tmp_path, range(1000), max_file_bytes=1024)
    assert len(chain.files_in(tmp_path)) > 2
    records, faults = read(tmp_path, write(tmp_path, range(1000, 1010)))
    assert (counts_in(records), faults) == (list(range(1010)), "")
    assert "gap" not in {record["kind"] for record in records}


def test_a_log_of_version_1_stays_readable():
    line, head = chain.seal(b"key", Head(), b'{"time":"T","kind":"start"}')
    # printf '%064d{"seq":1,"time":"T","kind":"start"' 0 | openssl dgst -sha256 -hmac key
    assert head == Head(1, "2bc7be6ea463fd02626ac61be4d56442308529bea631b9eeaf6cdf674bac8baf")
    assert line == b'{"seq":1,"time":"T","kind":"start","mac":"%s"}\n' % head.mac.encode()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    head = write(folder, range(6))
    [path] = chain.files_in(folder)
    return path, path.read_bytes(), head


@settings(derandomize=True, deadline=None, max_examples=300)
@given(data=st.data())
def test_any_change_is_found(original, data):
    path, content, head = original
    lines = content.splitlines(keepends=True)
    at = data.draw(st.integers(0, len(content) - 1))
    flipped = content[:at] + bytes([content[at] ^ 1 << data.draw(st.integers(0, 7))])
    changed = data.draw(
        st.just(flipped + content[at + 1 :])
        | st.permutations(lines).map(b"".join)
        | st.integers(0, len(lines) - 1).map(lambda n: b"".join(lines[:n] + lines[n + 1 :]))
        | st.integers(0, len(lines) - 1).map(lambda n: b"".join(lines[: n + 1] + lines[n:]))
        | st.just(content)
    )
    path.write_bytes(changed)
    assert bool(read(path.parent, head)[1]) == (changed != content)


def test_a_cut_tail_shows_against_a_saved_head_even_once_written_over(tmp_path):
    head = write(tmp_path, range(5))
    [path] = chain.files_in(tmp_path)
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-3]))
    assert read(tmp_path)[1] == ""
    assert "tail was cut" in read(tmp_path, head)[1]
    write(tmp_path, range(5))
    assert "cut and written on" in read(tmp_path, head)[1]


@pytest.mark.parametrize("position", [0, 1])
def test_a_removed_file_is_found(tmp_path, position):
    for _ in range(3):
        write(tmp_path, [1])
    chain.files_in(tmp_path)[position].unlink()
    assert "removed" in read(tmp_path)[1]


def test_files_that_expire_are_no_fault(tmp_path):
    for count in range(3):
        write(tmp_path, [count])
    for path in chain.files_in(tmp_path)[:2]:
        os.utime(path, (0, time.time() - 31 * 86_400))
    write(tmp_path, [3], keep_days=30)
    records, faults = read(tmp_path)
    assert (counts_in(records), faults) == ([2, 3], "")
    chain.files_in(tmp_path)[0].unlink()
    assert "removed" in read(tmp_path)[1]


def test_another_key_neither_reads_nor_writes(tmp_path):
    write(tmp_path, [1])
    assert "another key" in read(tmp_path, key="x" * 16)[1]
    with pytest.raises(ValueError, match="another key"):
        write(tmp_path, [2], key="x" * 16)


def test_one_folder_has_one_writer(tmp_path):
    first = AuditLog(AuditSettings(folder=tmp_path, key=KEY))
    with pytest.raises(ValueError, match="another detector"):
        write(tmp_path, [1])
    first.close()


def test_append_never_raises(tmp_path):
    log = AuditLog(AuditSettings(folder=tmp_path, key=KEY))
    log.append("promote", prefix=b"\xab", voters=("a\nb",))
    log.append("promote", prefix=object())
    log.append("promote", seq=1)
    log.close()
    log.append("late")
    records, faults = read(tmp_path)
    assert [record["kind"] for record in records[2:]] == ["promote", "gap", "gap", "stop"]
    assert (records[2]["prefix"], records[2]["voters"], faults) == ("ab", ["a\nb"], "")


def test_without_a_folder_nothing_is_kept():
    log = AuditLog(AuditSettings())
    log.append("mode", mode="off")
    log.close()
    assert log.head is None


def test_kill_9_loses_no_head_and_leaves_a_marked_gap(tmp_path):
    script = """
audit = AuditLog(settings)
for count in itertools.count():
    audit.append("loan", count=count)
    if count % 100 == 0:
        print(audit.head, flush=True)
"""
    command = [sys.executable, "-c", PRELUDE + script, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
        head = next(head for head in map(Head.parse, writer.stdout) if head.seq > 500)
        writer.kill()
    with chain.files_in(tmp_path)[-1].open("ab") as file:
        file.write(b'{"seq":9,"ti')
    assert read(tmp_path, head)[1] == ""

    write(tmp_path, [])
    records, faults = read(tmp_path, head)
    assert faults == ""
    assert [record["kind"] for record in records[-3:]] == ["gap", "start", "stop"]


def test_a_full_disk_loses_only_what_the_gap_counts(tmp_path):
    # A limit on file size fails a write as a full disk does: part of it lands, then an error.
    script = """
log.MAX_WAITING_BYTES, log.RETRY_SECONDS = 20_000, 0.01
_, most = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, most))
audit = AuditLog(settings)
for count in range(1000):
    audit.append("loan", count=count)
while not audit.is_failing:
    time.sleep(0.01)
resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
while audit.is_failing:
    time.sleep(0.01)
audit.close()
"""
    subprocess.run([sys.executable, "-c", PRELUDE + script, tmp_path], check=True, timeout=120)
    records, faults = read(tmp_path)
    kept, num_lost = counts_in(records), sum(record.get("lost", 0) for record in records)
    assert (faults, kept[:100]) == ("", list(range(100)))
    assert 0 < num_lost == 1000 - len(kept)
