"""Serves the dashboard's files and the manual. They hold no data, so they need no token."""

from collections.abc import Iterator
from functools import partial
from importlib.resources import files

from aiohttp import web

from detector.dashboard.manual_page import render

_TYPES = {
    "html": "text/html; charset=utf-8",
    "md": "text/html; charset=utf-8",
    "css": "text/css; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "svg": "image/svg+xml",
    "png": "image/png",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def routes() -> Iterator[web.RouteDef]:
    """`manual` is a link to docs/, whose pages a wheel takes along."""
    for base, folder in (("/", files(__name__)), ("/manual/", files(__name__) / "manual")):
        for file in folder.iterdir() if folder.is_dir() else ():
            if (suffix := file.name.rpartition(".")[2]) in _TYPES:
                path = base + file.name.removesuffix("index.html")
                yield web.get(path, partial(_send, file.read_bytes(), suffix))


async def _send(body: bytes, suffix: str, _: web.Request) -> web.Response:
    body = render(body.decode()).encode() if suffix == "md" else body
    return web.Response(body=body, headers={"Content-Type": _TYPES[suffix], **_HEADERS})
