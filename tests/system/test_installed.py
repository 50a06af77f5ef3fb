"""The package as users get it: built, installed elsewhere, and run with no network."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import psutil
import pytest

from tests.network import on_loopback_alone

ROOT = Path(__file__).parents[2]
PACKAGES = ("detector", "safekv", "scheduler", "serving_hooks", "tiers")
NOT_SOURCE = shutil.ignore_patterns("__pycache__", ".build", "*.egg-info")


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for package in (*PACKAGES, "configs", "docs"):
        shutil.copytree(ROOT / package, folder / package, symlinks=True, ignore=NOT_SOURCE)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def hook_wheel(source, tmp_path_factory):
    return build(source / "serving_hooks", tmp_path_factory.mktemp("hook"))


@pytest.fixture(scope="module")
def wheel(source, hook_wheel, tmp_path_factory):
    """Built second, as what the hook's build leaves behind must not get into it."""
    return build(source, tmp_path_factory.mktemp("wheel"))


def build(source, folder):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def install(wheel, folder, *options):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", *options, wheel)
    return folder / "bin"


def source_files(*packages):
    names = set()
    for package in packages:
        for folder, folders, files in os.walk(ROOT / package):
            folders[:] = set(folders) - NOT_SOURCE(folder, folders)
            names |= {str(Path(folder, name).relative_to(ROOT)) for name in files}
    return names - {"serving_hooks/LICENSE", "serving_hooks/pyproject.toml"}


def wheel_files(wheel):
    return {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}


def test_each_wheel_holds_the_files_of_its_packages_and_no_others(wheel, hook_wheel):
    assert wheel_files(hook_wheel) == source_files("serving_hooks")
    files = {name for name in wheel_files(wheel) if not name.startswith("configs/")}
    pages = (page.name for page in ROOT.glob("docs/*") if page.suffix in (".md", ".png"))
    manual = {f"detector/dashboard/manual/{name}" for name in pages}
    assert files == source_files(*PACKAGES) | manual


def test_the_two_packages_name_the_same_version_and_needs():
    whole, hook = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "serving_hooks")
    )
    for key in ("version", "requires-python", "dependencies", "entry-points"):
        assert hook[key] == whole[key]


ENGINE_SIDE = """
import importlib, importlib.metadata as m, json, pkgutil, serving_hooks
for module in pkgutil.iter_modules(serving_hooks.__path__):
    if not module.ispkg:  # The adapters need their engines.
        importlib.import_module(f"serving_hooks.{module.name}")
print(json.dumps({
    "names": sorted(m.packages_distributions()),
    "plugins": [point.value for point in m.entry_points(group="sglang.srt.plugins")],
}))
"""


def test_an_engine_gets_one_import_name_and_three_libraries(hook_wheel, tmp_path):
    programs = install(hook_wheel, tmp_path / "venv")
    found = json.loads(run(programs / "python", "-c", ENGINE_SIDE, cwd=tmp_path))
    assert set(found["names"]) - {"pyzmq.libs"} == {"msgspec", "psutil", "serving_hooks", "zmq"}
    assert found["plugins"] == ["serving_hooks.sglang.plugin:register"]


def test_the_base_install_names_the_extra_that_a_command_needs(wheel, tmp_path):
    programs = install(wheel, tmp_path / "venv")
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
    assert cached["declared"] >= 0.7 * length["declared"]
    assert cached["cold"] == cached["after_demote"] == 0
    assert cached["shared_prefix"] >= 0.9 * length["shared_prefix"] >= 900
    assert cached["own_repeat"] > cached["secret_right_guess"] == cached["secret_wrong_guess"]
    calls = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in calls
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)]
