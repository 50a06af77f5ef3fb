import copy
import json
import subprocess
import sys
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from safekv.bench.harness.detector import salt
from safekv.bench.harness.modelless_engine import ModellessEngine
from safekv.cli import main
from serving_hooks.blocks import Model
from serving_hooks.hook import Hook
from serving_hooks.scope import Policy
from serving_hooks.settings import HookSettings
from serving_hooks.templates import Template, TemplateError, read_templates, render

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You answer for the café of a small library.\n" + "Be brief, and be kind. " * 10
FILE = f'''version = 1

[[prefixes]]
name = "support"
system = """
{SYSTEM}"""
messages = [{{ role = "user", content = "Card: {{{{card}}}}. Is it valid?" }}]
'''


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


def chat(tokenizer, system, user):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(text, add_special_tokens=False)


def read_declared(path, tokenizer):
    return [render(template, tokenizer).token_ids for template in read_templates(path)]


def save(tmp_path, content, name="declared.toml"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def test_a_declared_prefix_is_lent_from_the_first_request_and_its_field_never(tmp_path, tokenizer):
    [public] = read_declared(save(tmp_path, FILE), tokenizer)
    assert tokenizer.decode(public).endswith("<|im_start|>user\nCard:")
    hook = partial(Hook, Model("m", b"", 1), HookSettings(), declared=[public])
    engine, token_ids = ModellessEngine(hook, 1000), chat(tokenizer, SYSTEM, "Card: 4111. Valid?")
    cached = [engine.cached_tokens(salt(name, Policy.DECLARED), token_ids) for name in "aba"]
    assert cached == [len(public), len(public), len(token_ids) - 1]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(
        ["Name: ", "Name:", "un", "It is 12", "a\n\n", "x  ", "don'", "id=", "(", "漢"]
    ),
    st.text(max_size=8) | st.sampled_from(["believable", "t", "\n\n", "==", '")', "//", "字"]),
)
def test_no_value_of_a_field_changes_a_public_token(tokenizer, before, value):
    public = render(Template("t", system=f"Be kind. {before}{{{{field}}}}"), tokenizer).token_ids
    assert tokenizer.decode(public).startswith("<|im_start|>system\nBe kind")
    assert chat(tokenizer, f"Be kind. {before}{value}", "Hi")[: len(public)] == public


def test_a_system_prompt_alone_is_public_up_to_the_users_turn(tokenizer):
    public = render(Template("t", system=SYSTEM), tokenizer).token_ids
    assert SYSTEM + "<|im_end|>" in tokenizer.decode(public)
    assert chat(tokenizer, SYSTEM, "\nHello")[: len(public)] == public


def test_fields_are_found_in_the_order_in_which_the_model_reads(tokenizer):
    tools_first = copy.deepcopy(tokenizer)
    tools_first.chat_template = "{{ tools | tojson }}" + tokenizer.chat_template
    tool = {"function": {"description": "Pays from {{account}}", "name": "pay"}, "type": "function"}
    prefix = render(Template("t", system="Be kind.<<private>>", tools=[tool]), tools_first)
    assert prefix.fields_before_marker == ["account"]
    assert tools_first.decode(prefix.token_ids) == (
        '[{"type": "function", "function": {"name": "pay", "description": "Pays from'
    )


@pytest.mark.parametrize(
    ("text", "status", "public"),
    [
        ("One two.<<private>> Three {{name}}", 0, "One two."),
        ("One two {{ name }} three.<<private>>", 1, "One two "),
        ("One two {{name}} three.", 0, "One two "),
    ],
)
def test_the_command_fails_if_the_boundary_lies_past_a_field(
    tmp_path, capsys, tokenizer, text, status, public
):
    content = json.dumps({"version": 1, "prefixes": [{"name": "t", "text": text}]})
    path = save(tmp_path, content, "declared.json")
    assert main(["check-template", str(path), "--model", MODEL, "--json"]) == status
    assert json.loads(capsys.readouterr().out)["prefixes"][0]["last_public"] == public
    assert main(["check-template", str(path), "--model", MODEL]) == status
    assert ("lies past name" in capsys.readouterr().out) == bool(status)
    assert public.startswith(tokenizer.decode(read_declared(path, tokenizer)[0]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, tokenizer, encoding):
    clean = read_declared(save(tmp_path, FILE), tokenizer)
    saved = save(tmp_path, FILE.replace("\n", "\r\n").encode(encoding))
    assert read_declared(saved, tokenizer) == clean


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FILE.replace("version = 1", ""), "version"),
        (FILE.replace("version = 1", "version = 2"), "version"),
        (FILE.replace("system =", "sytem ="), "sytem"),
        (FILE + 'text = "both"', "either `text`"),
        (FILE + "= 3", "line 9"),
        (FILE.encode("latin-1"), "UTF-8"),
        ("a = " + "[" * 10_000, "nested"),
        (FILE.replace('content = "', 'contents = "'), "cannot render 'support'"),
        (FILE + 'tools = [{ name = "<<private>>" }]', "leaves out <<private>>"),
        (FILE.replace('"user"', '"User"'), "`role` is one of"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, tokenizer, content, cause):
    with pytest.raises(TemplateError, match=cause):
        read_declared(save(tmp_path, content), tokenizer)


def test_an_engine_needs_no_other_package_to_read_it():
    script = "import sys, serving_hooks.templates; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"aiohttp", "pydantic", "transformers", "yaml"} & set(modules)
