"""Turns a request into a declared prefix."""

from itertools import takewhile

import msgspec

from safekv.request_log.renderer import Renderer, as_sent
from safekv.request_log.request import MEDIA, BadRow, Request, strings
from serving_hooks.templates import Template

_TURN_OPTIONS = ("add_generation_prompt", "continue_final_message", "documents")


def declared_prefix(request: Request, name: str, renderer: Renderer | None = None) -> Template:
    """The system prompt and the tools of a chat, or the whole text of a completion.

    Chat templates differ on a system prompt in several parts and on the `developer` role. With a
    `renderer`, the prefix follows its model's; without one, it follows the most common way.
    """
    if isinstance(request.prompt, list):
        raise BadRow(request.place, "token ids cannot be declared; give the prompt as text")
    fields: dict[str, object] = {"name": name, "text": request.prompt}
    if request.is_chat:
        messages = renderer.conversation(request) if renderer else map(as_sent, request.messages)
        head = list(takewhile(lambda m: m["role"] in ("system", "developer"), messages))
        if not (head or request.tools):
            raise BadRow(request.place, "it has no system prompt and no tools to declare")
        if any(MEDIA in text for text in strings(head)):
            raise BadRow(request.place, "its system prompt holds an image, a sound or a file")
        if len(head) == 1 and isinstance(head[0]["content"], str) and not renderer:
            head[0]["role"] = "system"
        options = request.template_options
        fields |= {
            "messages": head,
            "tools": request.tools or [],
            "chat_template_kwargs": {k: options[k] for k in options if k not in _TURN_OPTIONS},
        }
    try:
        return msgspec.convert(fields, Template)
    except msgspec.ValidationError as error:
        raise BadRow(request.place, error) from None
