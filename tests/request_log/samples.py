"""One conversation with a tool call, as each API spells it."""

import json
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = Path(__file__).with_name("tools.jinja")
CARD = "Put it on 4111 1111 1111 1111."
PLACES = ("system", "tool", "question", "thought", "argument", "result")


def conversation(**texts):
    """By API. Each of PLACES can be given another text."""
    text = dict.fromkeys(PLACES, "Be brief.") | texts
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    tool = {"description": text["tool"], "name": "find"}
    arguments = {"query": text["argument"]}
    call = {"name": "find", "arguments": json.dumps(arguments)}
    question = {"role": "user", "content": text["question"]}
    chat = {
        "tools": [{"type": "function", "function": {"parameters": schema, **tool}}],
        "messages": [
            {"role": "system", "content": text["system"]},
            question,
            {
                "role": "assistant",
                "content": None,
                "reasoning_content": text["thought"],
                "tool_calls": [{"id": "c1", "type": "function", "function": call}],
            },
            {"role": "tool", "tool_call_id": "c1", "content": text["result"]},
        ],
    }
    thought = {"type": "thinking", "thinking": text["thought"], "signature": "s"}
    use = {"type": "tool_use", "id": "c1", "name": "find", "input": arguments}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": text["result"]}
    billing = {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=8f3a1;"}
    anthropic = {
        "system": [billing, {"type": "text", "text": text["system"]}],
        "tools": [{"input_schema": schema, **tool}],
        "messages": [
            question,
            {"role": "assistant", "content": [thought, use]},
            {"role": "user", "content": [result]},
        ],
    }
    reasoning = [{"type": "reasoning_text", "text": text["thought"]}]
    responses = {
        "instructions": text["system"],
        "tools": [{"type": "function", "parameters": schema, **tool}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": text["question"]}]},
            {"type": "reasoning", "summary": [], "content": reasoning},
            {"type": "function_call", "call_id": "c1", **call},
            {"type": "function_call_output", "call_id": "c1", "output": text["result"]},
        ],
    }
    return {"chat": chat, "anthropic": anthropic, "responses": responses}


def write(folder, name, content, encoding="utf-8"):
    """A list is written as JSON Lines."""
    text = content if isinstance(content, str) else "".join(json.dumps(r) + "\n" for r in content)
    (folder / name).write_text(text, encoding, newline="")
    return folder / name
