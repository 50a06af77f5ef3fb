import pytest

from configs.yaml_file import MAX_FILE_BYTES, FileError, YamlFile
from tiers.settings import TierSettings

CLEAN = "tier1:\n  files: [own.yaml]\ntier2:\n  low: 0.1\ntier3:\n  # enabled: false\n"


def read(folder, raw):
    (folder / "s.yaml").write_bytes(raw)
    return YamlFile.read(folder / "s.yaml").validate(TierSettings)


@pytest.mark.parametrize(
    "raw",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.replace("tier", "Tier").replace("low", "LOW").encode(),
    ],
)
def test_files_read_alike_however_they_were_saved(tmp_path, raw):
    settings = read(tmp_path, raw)
    assert (settings.tier1.files, settings.tier2.low) == ((tmp_path / "own.yaml",), 0.1)


def test_an_empty_file_gives_the_defaults(tmp_path):
    assert read(tmp_path, b"# nothing\n") == TierSettings()


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b"tier2:\n  treads: 2\n", "s.yaml:2: tier2.treads: unknown key; did you mean `threads`"),
        (b"tier2:\nlow: 0.1\n", "s.yaml:2: low: this key belongs in another section"),
        (b"tier2:\n  low: 0.1\n  low: 0.2\n", "s.yaml:3: tier2.low: given twice, first on line 2"),
        (b"tier2:\n  low: 0.9\n  high: 0.5\n", "s.yaml:1: tier2: `low` must not be above `high`"),
        (b"tier2:\n\tlow: 1\n", "s.yaml:2: not valid YAML: .* not tabs"),
        ("tier2:\n\xa0\xa0low: 1\n  high: 1\n".encode(), "s.yaml:3: .* no-break spaces"),
        (b"\ntier2: \xe9\n", "s.yaml:2: not valid UTF-8"),
        (b"- a\n", "expected lines of the form"),
        (b"a: &x [1]\nb: *x\n", "s.yaml:2: aliases are not supported"),
        (b"[" * 20, "nested deeper"),
        pytest.param(b"[" * 100_000, "nest", id="deep"),
        pytest.param(b" " * (MAX_FILE_BYTES + 1), "larger than the limit", id="large"),
    ],
)
def test_errors_name_the_line_and_the_cause(tmp_path, raw, message):
    with pytest.raises(FileError, match=message):
        read(tmp_path, raw)


def test_errors_quote_no_value(tmp_path):
    with pytest.raises(FileError) as caught:
        read(tmp_path, b"tier3:\n  url: hunter2\n  concurrency: hunter2\n")
    assert "tier3.url" in str(caught.value)
    assert "hunter2" not in str(caught.value)
