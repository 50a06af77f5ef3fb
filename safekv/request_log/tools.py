"""Converts the tools of any API to the functions that vLLM gives a chat template."""

from collections.abc import Iterator
from typing import Any

from safekv.request_log.request import Json

# The words in which vLLM shows a model the tools that are no functions. They are in the prompt.
_CUSTOM_PARAMETERS = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The text payload for this tool."}},
    "required": ["input"],
    "additionalProperties": False,
}
_GRAMMAR = "The `input` argument must match this {} grammar:\n{}"


def chat_tools(given: list[Json], api: str) -> tuple[list[Json], list[Json]]:
    """The functions, with their keys in vLLM's order, and the fields that vLLM leaves out."""
    functions, left_out = dict[object, Json](), list[Json]()
    for number, tool in enumerate(_flattened(given, left_out)):
        inner = tool.get("function")
        fields = dict(tool)
        if isinstance(inner, dict):
            fields |= fields.pop("function")
        if fields.get("type") == "custom" and api == "responses":
            fields = _custom_as_function(fields)
        elif (fields.get("type"), fields.get("execution")) == ("tool_search", "client"):
            fields["name"] = "tool_search"
        if fields.get("name") is not None:
            function = {key: fields.pop(key, None) for key in ("name", "description", "parameters")}
            if function["parameters"] is None:
                function["parameters"] = fields.pop("input_schema", None)
            function |= _given(fields, "strict", "defer_loading")
            outer = _given(tool, "defer_loading") if isinstance(inner, dict) else {}
            # In a Responses request, a later definition takes the place of an earlier one.
            key = str(function["name"]) if api == "responses" else number
            left_out += [functions[key]] if key in functions else []
            functions[key] = {"type": "function", "function": function} | outer
        left_out.append(fields)
    return list(functions.values()), left_out


def flat_name(namespace: Any, name: Any) -> Any:
    return f"{namespace}__{name}" if namespace else name


def _given(fields: Json, *keys: str) -> Json:
    return {key: fields[key] for key in keys if fields.get(key) is not None}


def _flattened(tools: list[Json], left_out: list[Json]) -> Iterator[Json]:
    for tool in tools:
        if tool.get("type") != "namespace":
            yield tool
            continue
        members = tool.get("tools")
        if not (isinstance(members, list) and all(isinstance(one, dict) for one in members)):
            raise ValueError("a `namespace` needs a list of `tools`")
        left_out.append({key: tool[key] for key in tool if key not in ("name", "tools")})
        yield from (one | {"name": flat_name(tool.get("name"), one.get("name"))} for one in members)


def _custom_as_function(fields: Json) -> Json:
    texts, grammar = [fields.get("description")], fields.get("format")
    if isinstance(grammar, dict) and grammar.get("type") == "grammar":
        texts.append(_GRAMMAR.format(grammar.get("syntax"), grammar.get("definition")))
    description = "\n\n".join(str(text) for text in texts if text) or None
    return fields | {"description": description, "parameters": _CUSTOM_PARAMETERS}
