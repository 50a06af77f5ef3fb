"""The package as users get it: built, installed elsewhere, and run with no network."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import psutil
import pytest

from tests.network import on_loopback_alone

ROOT = Path(__file__).parents[2]
PACKAGES = ("detector", "safekv", "scheduler", "serving_hooks", "tiers")


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = folder / "source"
    for package in (*PACKAGES, "configs"):
        shutil.copytree(
            ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def install(wheel, folder, *options):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", *options, wheel)
    return folder / "bin"


def test_the_wheel_holds_every_file_of_the_packages(wheel):
    files = (path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file())
    names = {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}
    assert names - set(zipfile.ZipFile(wheel).namelist()) == set()


def test_the_base_install_needs_neither_ray_nor_torch(wheel, tmp_path):
    programs = install(wheel, tmp_path / "venv")
    script = (
        "import importlib.metadata as m, serving_hooks.hook;"
        "print(*sorted(d.name for d in m.distributions()))"
    )
    assert run(programs / "python", "-c", script, cwd=tmp_path).split() == [
        "msgspec",
        "pyzmq",
        "safekv",
    ]
    refusal = subprocess.run([programs / "safekv", "demo"], capture_output=True, text=True)
    assert (refusal.returncode, "safekv[all]" in refusal.stderr) == (2, True)


def test_the_installed_demo_runs_on_loopback_alone(wheel, tmp_path):
    # The libraries are borrowed from this environment. SafeKV itself comes from the wheel alone.
    programs = install(wheel, tmp_path / "venv", "--no-deps")
    [packages] = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    trace = [
        "strace",
        "-f",
        "-qq",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmmsg",
        "-s",
        "0",
    ]
    command = [*trace, "-o", "calls", programs / "safekv", "demo", "--json"]
    story = json.loads(run(*on_loopback_alone(*command), cwd=tmp_path))

    cached, length = story["cached_tokens"], story["prompt_tokens"]
    assert cached["cold"] == cached["after_demote"] == 0
    assert cached["shared_prefix"] >= 0.9 * length["shared_prefix"] >= 900
    assert cached["own_repeat"] > cached["secret_right_guess"] == cached["secret_wrong_guess"]
    calls = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in calls
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)]
