"""A stand-in engine with a prefix cache, which can be broken in the ways that real ones are."""

from itertools import takewhile
from operator import eq

from aiohttp import web

OPENING = "every prompt begins with these words of the chat template " * 3


class PrefixCache:
    """An engine for which a word is a token."""

    def __init__(self, honours_salt=lambda path: True, caches=True, counts=True, noise=0, block=1):
        self.honours_salt, self.caches, self.counts = honours_salt, caches, counts
        self.noise, self.block = noise, block
        self.seen, self.queries, self.hits = {}, 0, 0

    async def __call__(self, request):
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": "m"}]})
        if request.path == "/metrics":
            lines = (
                f'vllm:prefix_cache_{n}_total{{engine="0"}} {getattr(self, n)}.0'
                for n in ("queries", "hits")
            )
            return web.Response(text="\n".join(lines))
        body = await request.json()
        text = (
            body.get("prompt")
            or body.get("input")
            or " ".join(turn["content"] for turn in body["messages"])
        )
        words = (OPENING + text).split()
        seen = self.seen.setdefault(self.honours_salt(request.path) and body["cache_salt"], [[]])
        cached = self.caches * max(sum(takewhile(bool, map(eq, words, other))) for other in seen)
        cached -= cached % self.block
        seen.append(words)
        self.queries += len(words) + self.noise
        self.hits += cached
        usage = {
            "/v1/messages": {
                "input_tokens": len(words) - cached,
                "cache_read_input_tokens": cached,
            },
            "/v1/responses": {
                "input_tokens": len(words),
                "input_tokens_details": {"cached_tokens": cached},
            },
        }.get(
            request.path,
            {"prompt_tokens": len(words), "prompt_tokens_details": {"cached_tokens": cached}},
        )
        if request.path == "/v1/embeddings" or not self.counts:
            usage = {"prompt_tokens": len(words)}
        return web.json_response({"usage": usage})
