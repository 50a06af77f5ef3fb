"""Reads request logs, and turns each request into the prompt that an engine would see."""

from safekv.request_log.engine import Engine
from safekv.request_log.reader import read_log, read_requests
from safekv.request_log.renderer import Rendered, Renderer
from safekv.request_log.request import BadRow, Request

__all__ = [
    "BadRow",
    "Engine",
    "Rendered",
    "Renderer",
    "Request",
    "read_log",
    "read_requests",
]
