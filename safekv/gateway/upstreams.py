"""The engines behind the gateway, and which of them serves each model."""

from aiohttp import web

from safekv.gateway.body import model_tag
from safekv.gateway.refusal import Refusal
from safekv.gateway.relay import Relay
from safekv.gateway.routes import Route
from safekv.gateway.settings import GatewaySettings
from safekv.gateway.upstream_check import UpstreamCheck

NO_MODEL = "No model has this name. GET /v1/models lists those that are served."
_CLOSED = "This route is closed, because the engine does not keep tenants' caches apart on it."


class Upstreams:
    def __init__(self, settings: GatewaySettings) -> None:
        self.models = settings.upstreams.keys()
        """Empty with `upstream`, which gets every request and lists its own models."""
        self._models_by_tag = {model_tag(model): model for model in self.models}
        self.relays: dict[str, Relay] = {}
        self.checks: dict[str, UpstreamCheck] = {}
        for model in self.models or [""]:
            if (upstream := settings.upstream_of(model)) is None:
                raise ValueError(
                    "gateway.upstream is not set: give --config, or run `safekv init URL`"
                )
            self.relays[model] = Relay(upstream)
            self.checks[model] = UpstreamCheck(upstream, model, settings.routes)

    def relay_for(self, model: str, route: Route) -> Relay:
        name = model if self.models else ""
        if name not in self.relays:
            raise Refusal(404, NO_MODEL)
        if self.checks[name].outcomes.get(route.name) == "leaks":
            raise Refusal(503, _CLOSED)
        return self.relays[name]

    def model_with(self, tag: str) -> str:
        return self._models_by_tag.get(tag, "")

    def describe(self, model: str | None) -> web.Response:
        """One model, or the list of all. No engine is asked, so one that is down holds up none."""
        if model is None:
            entries = [_entry(name) for name in self.models]
            return web.json_response({"object": "list", "data": entries, "has_more": False})
        if model not in self.models:
            raise Refusal(404, NO_MODEL)
        return web.json_response(_entry(model))


def _entry(model: str) -> dict[str, object]:
    """One shape that both OpenAI's and Anthropic's clients read."""
    openai = {"id": model, "object": "model", "created": 0, "owned_by": "safekv"}
    return openai | {"type": "model", "display_name": model, "created_at": "1970-01-01T00:00:00Z"}
