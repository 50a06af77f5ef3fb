"""A page of the manual as HTML, so that the dashboard's links work with no network."""

import re
from functools import cache
from itertools import pairwise

from markdown_it import MarkdownIt

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>SafeKV manual</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="../icon.svg"><link rel="stylesheet" href="../page.css">
<body class="manual">"""


@cache
def render(markdown: str) -> str:
    parser = MarkdownIt("js-default")
    tokens = parser.parse(markdown)
    for token, following in pairwise(tokens):
        if token.type == "heading_open":
            token.attrSet("id", re.sub(r"[^\w -]", "", following.content).lower().replace(" ", "-"))
        for child in token.children or ():
            # The source tree is not served.
            if str(child.attrGet("href")).startswith("../"):
                del child.attrs["href"]
    return _HEAD + str(parser.renderer.render(tokens, parser.options, {}))
