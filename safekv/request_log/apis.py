"""Converts the body of a request to a `Request`, as vLLM converts each API to a chat.

Each function takes the keys that it reads out of the body. What is left goes to `Request.other`,
so that no text is lost on the way. A `ValueError` says what is wrong with the body.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from safekv.request_log.request import MEDIA, Json, Request, strings
from safekv.request_log.rows import key_name
from safekv.request_log.spans import as_messages
from safekv.request_log.tools import chat_tools, flat_name

_BILLING_LINE = "x-anthropic-billing-header"  # It changes with each request, so vLLM drops it.
_USUAL_BILLING_LINE = re.compile(
    rf"{_BILLING_LINE}:( (cc_version|cc_entrypoint|cc_workload|cch)=[\w.-]*;?)*\s*"
)
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal", "thinking")
_ANTHROPIC_PARTS = ("tool_use", "tool_result", "thinking", "redacted_thinking")
_MESSAGE_KEYS = ("name", "tool_call_id", "reasoning")
_OPTIONS = ("add_generation_prompt", "continue_final_message", "documents", "reasoning_effort")
_NO_TEXT = ("tool_choice", "type", "id", "status", "cache_control", "signature", "index")


def convert(body: Json) -> list[Request]:
    """A completion may hold several prompts."""
    sent = dict(body)
    for key in ("system", "messages", "input"):
        _set_aside(body, "other fields of parts", list(_beside_texts(body.get(key))))
    has_prompt = any(body.get(key) is not None for key in ("text", "prompt"))
    if body.get("messages") or (body.get("messages") == [] and not has_prompt):
        messages = _objects(body.pop("messages"), "messages")
        if not all(isinstance(message.get("role"), str) for message in messages):
            raise ValueError("each message needs a `role`")
        if any("parts" in message and "content" not in message for message in messages):
            messages = as_messages(messages)
            sent["messages"] = [dict(message) for message in messages]
        messages = [message | {"role": key_name(message["role"])} for message in messages]
        api = "anthropic" if _is_anthropic(body, messages) else "chat"
        chat = _from_anthropic(body, messages) if api == "anthropic" else _from_chat(body, messages)
    elif has_prompt and not (body.get("input") and isinstance(body.get("text", {}), dict)):
        prompts = _prompts(body)
        other, rest = _with_text(body), {key: sent[key] for key in body if key in sent}
        return [
            Request(prompt=prompt, api="completions", other=other, body=rest | {"prompt": prompt})
            for prompt in prompts
        ]
    elif "input" in body or "instructions" in body:
        api, chat = "responses", _from_responses(body)
    else:
        raise ValueError("found no `messages`, `prompt`, `text` or `input`")
    for message in chat:
        if message["role"] == "system":
            texts = (_after_billing_line(text, body) for text in message["content"])
            message["content"] = [text for text in texts if text is not None]
    tools, options = _tools(body, api), _template_options(body)
    other = _with_text(body)
    return [
        Request(
            messages=chat, tools=tools, template_options=options, api=api, other=other, body=sent
        )
    ]


def as_chat(request: Request) -> Json:
    """The body of a chat with the same prompt, up to the first image, sound or file."""
    messages = []
    for given in request.messages:
        texts = given["content"]
        texts = texts[: texts.index(MEDIA)] if MEDIA in texts else texts
        message = {
            key: given[key] for key in ("role", *_MESSAGE_KEYS) if given.get(key) is not None
        }
        parts = [{"type": "text", "text": text} for text in texts]
        message["content"] = parts if len(parts) > 1 else "".join(texts)
        messages.append(message)
        if MEDIA in given["content"]:
            break
        for call in given.get("tool_calls", ()):
            function = call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}
            message.setdefault("tool_calls", []).append(call | {"function": function})
    options = request.template_options
    body = {key: options[key] for key in _OPTIONS if key in options}
    body["chat_template_kwargs"] = {key: options[key] for key in options if key not in _OPTIONS}
    if set(body["chat_template_kwargs"]) <= {"enable_thinking"} and "reasoning_effort" in body:
        body["chat_template_kwargs"] = {}  # The engine derives it, and Mistral's refuse any.
    body |= {"messages": messages, "tools": request.tools}
    return {key: value for key, value in body.items() if value or value is False}


def _after_billing_line(text: str, body: Json) -> str | None:
    """A system text as vLLM keeps it, or None if nothing is left."""
    if not text.startswith(_BILLING_LINE):
        return text
    line, _, rest = text.partition("\n")
    _drop_billing(line, body)
    return rest or None


def _drop_billing(text: str, body: Json) -> None:
    """Whatever stands beside the line's usual values is kept, to be scanned."""
    if rest := _USUAL_BILLING_LINE.sub("", text, count=1):
        _set_aside(body, "billing line", rest)


def _with_text(fields: Json) -> Json:
    return {k: v for k, v in fields.items() if k not in _NO_TEXT and any(strings(v))}


def _beside_texts(value: Any) -> Iterator[Json]:
    """What parts of text hold besides it, such as citations."""
    for item in value if isinstance(value, list) else ():
        if isinstance(item, dict) and item.get("type") in _TEXT_PARTS:
            yield _with_text({key: item[key] for key in item if key not in _TEXT_PARTS})
        elif isinstance(item, dict):
            yield from _beside_texts(item.get("content") or item.get("output"))


def _objects(value: Any, name: str) -> list[Json]:
    if not isinstance(value, list):
        raise ValueError(f"`{name}` should be a list")
    if not all(isinstance(item, dict) for item in value):
        needs = "message needs a `role`" if name == "messages" else f"of `{name}` is an object"
        raise ValueError(f"each {needs}")
    return [{key_name(key): field for key, field in item.items()} for item in value]


def _prompts(body: Json) -> list[str | list[int]]:
    prompt = body.pop("prompt" if body.get("text") is None else "text")
    prompts = [prompt] if not isinstance(prompt, list) or _is_token_ids(prompt) else prompt
    if not (prompts and all(isinstance(item, str) or _is_token_ids(item) for item in prompts)):
        raise ValueError("expected a string or token ids under `prompt` or `text`")
    return prompts


def _is_token_ids(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is int for item in value)


def _parts(content: Any) -> list[Json]:
    items = content if isinstance(content, list) else [] if content is None else [content]
    if not all(isinstance(item, str | dict) for item in items):
        raise ValueError("a message's content should be text, or a list of parts")
    return [{"type": "text", "text": item} if isinstance(item, str) else item for item in items]


def _texts(content: Any) -> list[str]:
    """A part of an unknown type counts as media: sharing stops there."""
    texts = []
    for part in _parts(content):
        kind = part.get("type", "text")
        text = part.get(kind if kind in ("refusal", "thinking") else "text")
        if kind == "tool_reference":
            text = str(part.get("name") or part.get("tool_name"))
        elif text is None and part.get("type") in _TEXT_PARTS:
            continue
        elif kind not in _TEXT_PARTS or not isinstance(text, str):
            text = MEDIA
        texts.append(text)
    return texts


def _message(role: str, content: list[str], index: int | None, **fields: Any) -> Json:
    return {"role": role, "content": content, "index": index, **fields}


def _tool_call(call_id: Any, name: Any, arguments: Any, body: Json) -> Json:
    """Templates are given the arguments as an object. vLLM drops any that are not one."""
    parsed = arguments
    if isinstance(arguments, str):
        try:
            parsed = json.loads(arguments)
        except ValueError:
            parsed = None
    if not isinstance(parsed, dict):
        _set_aside(body, "tool call arguments", arguments)
        parsed = {}
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": parsed}}


def _set_aside(body: Json, name: str, value: Any) -> None:
    # Keys of the body hold no space, so these names cannot be taken.
    body.setdefault(name, []).append(value)


def _from_chat(body: Json, messages: list[Json]) -> list[Json]:
    chat = []
    for index, given in enumerate(messages):
        role = given.pop("role")
        content = _texts(given.pop("content", None))
        message = _message(role, content, index)
        if given.get("reasoning") is None:
            given["reasoning"] = given.pop("reasoning_content", None)
        message |= {k: given.pop(k) for k in _MESSAGE_KEYS if isinstance(given.get(k), str)}
        for call in _objects(given.pop("tool_calls", None) or [], "tool_calls"):
            function = call["function"] if isinstance(call.get("function"), dict) else call
            arguments = function.get("arguments", call.get("custom"))
            call = _tool_call(call.get("id"), function.get("name"), arguments, body)
            message.setdefault("tool_calls", []).append(call)
        _set_aside(body, f"message {index}", _with_text(given))
        chat.append(message)
    return chat


def _is_anthropic(body: Json, messages: list[Json]) -> bool:
    tools = body.get("tools")
    return (
        "system" in body
        or (isinstance(tools, list) and any("input_schema" in t for t in _objects(tools, "tools")))
        or any(
            p.get("type") in _ANTHROPIC_PARTS for m in messages for p in _parts(m.get("content"))
        )
    )


def _from_anthropic(body: Json, messages: list[Json]) -> list[Json]:
    chat = []
    system = {"role": "system", "content": body.pop("system", None)}
    for index, given in [(None, system), *enumerate(messages)]:
        role, content = given.pop("role"), given.pop("content", None)
        _set_aside(body, f"message {index}", _with_text(given))
        if role == "system":
            texts = _texts(content)
            if index is not None or not isinstance(content, str):  # vLLM drops these blocks whole.
                for text in (text for text in texts if text.startswith(_BILLING_LINE)):
                    _drop_billing(text, body)
                texts = [text for text in texts if not text.startswith(_BILLING_LINE)]
            if text := "".join(texts):
                chat.append(_message(role, [text], index))
            continue
        message = _message(role, [], index)
        for part in _parts(content):
            kind = part.get("type")
            if kind == "tool_use":
                call = _tool_call(part.get("id"), part.get("name"), part.get("input"), body)
                message.setdefault("tool_calls", []).append(call)
            elif kind == "tool_result":
                texts = _texts(part.get("content"))
                text = "\n".join(text for text in texts if text != MEDIA)
                chat.append(_message("tool", [text], index, tool_call_id=part.get("tool_use_id")))
                if MEDIA in texts:
                    chat.append(_message("user", [MEDIA], index))
            elif kind == "thinking":
                message["reasoning"] = message.get("reasoning", "") + "".join(_texts(part))
            elif kind != "redacted_thinking":
                message["content"] += filter(None, _texts(part))
        if message["content"] or role != "user" or content == "":
            chat.append(message)
    if isinstance(config := body.get("output_config"), dict):
        body["reasoning_effort"] = config.get("effort")
    if body.pop("thinking", None) == {"type": "disabled"}:
        body["reasoning_effort"] = "none"
    return chat


def _from_responses(body: Json) -> list[Json]:
    if body.get("previous_response_id"):
        raise ValueError("it continues a stored response, whose text is not in the log")
    instructions, given = body.pop("instructions", None), body.pop("input", None) or []
    chat = [_message("system", _texts(instructions), None)] if instructions else []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    for index, item in enumerate(_objects(items, "input")):
        kind = item.get("type", "message")
        if kind == "additional_tools":
            added = _objects(item.pop("tools", None), "tools")
            body["tools"] = [*_objects(body.get("tools") or [], "tools"), *added]
            item.pop("role", None)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            texts = _texts(item.pop("output", None))
            chat.append(_message("tool", texts, index, tool_call_id=item.pop("call_id", None)))
        elif kind in ("function_call", "custom_tool_call"):
            arguments = item.pop("arguments", None) or {"input": item.pop("input", "")}
            name = flat_name(item.pop("namespace", None), item.pop("name", None))
            call = _tool_call(item.pop("call_id", None), name, arguments, body)
            _assistant(chat, index).setdefault("tool_calls", []).append(call)
        elif kind == "reasoning":
            parts = item.pop("content", None) or item.pop("summary", None)
            text = "".join(str(part.get("text", "")) for part in _parts(parts))
            _assistant(chat, index, without="reasoning")["reasoning"] = text
            item.pop("encrypted_content", None)
        elif not isinstance(role := item.pop("role", None), str):
            if kind == "message":
                raise ValueError("each item of `input` needs a `role` or a `type`")
            chat.append(_message("user", [MEDIA], index))
        elif role == "assistant":
            texts = _texts(item.pop("content", None))
            _assistant(chat, index, without="content").update(content=texts, index=index)
        else:
            chat.append(_message(role, _texts(item.pop("content", None)), index))
        _set_aside(body, f"message {index}", _with_text(item))
    if isinstance(reasoning := body.pop("reasoning", None), dict):
        body["reasoning_effort"] = reasoning.get("effort")
    return chat


def _assistant(chat: list[Json], index: int, without: str = "") -> Json:
    """One turn of the assistant is spread over several items: reasoning, text and calls."""
    if not chat or chat[-1]["role"] != "assistant" or chat[-1].get(without):
        chat.append(_message("assistant", [], index))
    return chat[-1]


def _tools(body: Json, api: str) -> list[Json] | None:
    if (given := body.pop("tools", None)) is None:
        return None
    tools, left_out = chat_tools(_objects(given, "tools"), api)
    body["other tool fields"] = list(map(_with_text, left_out))
    return tools


def _template_options(body: Json) -> Json:
    options = body.pop("chat_template_kwargs", None) or {}
    if not isinstance(options, dict):
        raise ValueError("`chat_template_kwargs` should be an object")
    options = options | {key: body.pop(key) for key in _OPTIONS if body.get(key) is not None}
    if "reasoning_effort" in options:
        options.setdefault("enable_thinking", options["reasoning_effort"] != "none")
    return options
