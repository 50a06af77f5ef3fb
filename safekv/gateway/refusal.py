"""The gateway's own errors."""

from aiohttp import web

_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Refusal(Exception):
    """Ends a request. The message is shown to the caller, and quotes nothing that it sent."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers

    def as_response(self) -> web.Response:
        """One shape that both OpenAI's and Anthropic's clients read."""
        kind = _TYPES.get(
            self.status, "api_error" if self.status >= 500 else "invalid_request_error"
        )
        error = {"message": str(self), "type": kind, "param": None, "code": self.status}
        body = {"type": "error", "error": error}
        return web.json_response(body, status=self.status, headers=self.headers)


def unauthorized(message: str) -> Refusal:
    return Refusal(401, message, {"WWW-Authenticate": "Bearer"})
