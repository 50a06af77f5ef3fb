import asyncio
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import openai
import pytest
from aiohttp import web

from safekv.embedded.server import ENGINE, create_app
from safekv.embedded.settings import EmbeddedSettings
from serving_hooks.settings import HookSettings


@contextmanager
def _serve(hook_settings=None, **settings):
    settings = EmbeddedSettings(device="cpu", threads=1, **settings)
    app = create_app(settings, hook_settings or HookSettings())
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
            engine = app[ENGINE]
            yield SimpleNamespace(url=url, client=client, engine=engine, name=engine.model.name)
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture(scope="session")
def serve():
    return _serve


@pytest.fixture(scope="package")
def server():
    """The default model, on a real socket."""
    with _serve(max_waiting_requests=1, max_context_tokens=2048) as running:
        yield running
