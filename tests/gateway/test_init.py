"""`safekv init`. peers/test_quick_start.py runs its output on a real vLLM."""

import json
import subprocess

import pytest

from safekv.cli import main
from safekv.gateway.app import create_app
from safekv.settings import load_settings
from serving_hooks.link_security import EngineKey
from serving_hooks.settings import HookSettings
from tests.gateway.conftest import Gateway


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        assert main(["init", *words, "--json"]) == 0
        return json.loads(capsys.readouterr().out), load_settings(tmp_path / "safekv.yaml")

    return run


def as_typed(command):
    """The hook's settings and the arguments that a shell gives to the engine."""
    script = f"""
        vllm() {{ env | grep ^SAFEKV_; echo; printf '%s\\n' "$@"; }}
        sglang() {{ vllm "$@"; }}
        {command}"""
    variables, words = subprocess.check_output(["bash", "-c", script], text=True).split("\n\n")
    environment = dict(line.split("=", 1) for line in variables.splitlines())
    return HookSettings.from_environment(environment), words.splitlines()


async def test_the_settings_and_keys_serve_as_they_are(init, engine, serve, http, tmp_path):
    printed, settings = init(
        f"{engine.url}/v1/", "--tenant", "a", "--tenant", "b", "--model", "my model"
    )
    app = create_app(settings.gateway.model_copy(update={"check_upstream": False}))
    gateway = Gateway(await serve(app), settings.gateway, http, engine)
    assert len({await gateway.salt_of(key) for key in printed["keys"].values()}) == 2
    assert (tmp_path / "safekv.yaml").stat().st_mode & 0o077 == 0

    hook, words = as_typed(printed["engine_command"])
    assert hook.detector == settings.detector.listen
    assert words[:6] == [
        "serve",
        "my model",
        "--host",
        "127.0.0.1",
        "--port",
        engine.url.split(":")[2],
    ]


def test_an_engine_on_another_machine_gets_an_encrypted_link(init):
    printed, settings = init(
        "http://gpu.example:30000", "--engine", "SGLang", "--detector-host", "front.example"
    )
    hook, words = as_typed(printed["engine_command"])
    assert hook.detector == "tcp://front.example:5570"
    assert (
        hook.link_key == EngineKey.derive(settings.detector.link_secret.get_secret_value()).export()
    )
    assert hook.link_key not in printed["engine_command"]
    assert "--port 30000 --radix-cache-backend safekv" in " ".join(words)


def test_several_models_get_an_upstream_and_a_command_each(init):
    urls = {"maker/m: 1.5 😀": "http://127.0.0.1:8001", "7": "http://gpu.example:8002"}
    printed, settings = init(*(f"{model}={url}/v1" for model, url in urls.items()))
    assert {model: one.url for model, one in settings.gateway.upstreams.items()} == urls
    for command, (model, url) in zip(printed["engine_commands"], urls.items(), strict=True):
        hook, words = as_typed(command)
        assert (words[1], words[5]) == (model, url[-4:])
        assert hook.link_key


@pytest.mark.parametrize("name", ["safekv.yaml", "keys.json", "link.key"])
def test_nothing_is_overwritten(init, tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert main(["init", "http://gpu.example:8000", "--tenant", "a"]) == 2
    assert capsys.readouterr().out == ""
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["localhost:8000"], "http://"),
        (["http://a:port"], "Port"),
        (["http://a", "m=http://b"], "MODEL=URL"),
        (["m=http://a", " m=http://b"], "twice"),
        (["http://a", "--tenant", " "], "a name"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(init, tmp_path, capsys, words, cause):
    assert main(["init", *words]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
