"""Speaks to a server: REST, and one stream of frames for each request."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import httpx
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

Json = dict[str, Any]


class KvlabError(Exception):
    """A refusal or a failure. `code` is the API's, or "unreachable" or "not_started"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def _plain(value: object) -> object:
    """Give JSON a form of what it lacks: numpy's numbers and arrays, paths and dates."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


@cache
def _client() -> httpx.Client:
    """One client serves all calls, as making one reads the system's certificates."""
    return httpx.Client()


@dataclass(frozen=True)
class Server:
    """An address, without its last slash, and the token that it needs, if any."""

    url: str
    token: str | None = field(repr=False)

    @property
    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def _unreachable(self, cause: Exception) -> KvlabError:
        return KvlabError("unreachable", f"kvlab at {self.url} does not answer ({cause}); is it still running?")

    def get(self, path: str, **query: int | str) -> httpx.Response:
        """Read a route under api/v1/."""
        try:
            response = _client().get(f"{self.url}/api/v1/{path}", params=query, headers=self._headers, timeout=600)
        except httpx.TransportError as cause:
            raise self._unreachable(cause) from cause
        if response.is_success:
            return response
        if response.headers.get("content-type") != "application/json":
            raise KvlabError("unreachable", f"{self.url} answers {response.status_code}, and not as kvlab does")
        raise KvlabError(response.json()["code"], response.json()["message"])

    def stream(self, request: Json) -> Iterator[Json]:
        """Yield a request's frames, up to and with `done`. An interrupt cancels its run."""
        url = self.url.replace("http", "ws", 1) + "/api/v1/ws"
        try:
            # The plan and the result grow with the prompt, so no size is too large.
            with connect(url, additional_headers=self._headers, max_size=None) as socket:
                socket.send(json.dumps({"id": "a", **request}, default=_plain))
                try:
                    while (frame := json.loads(socket.recv()))["type"] not in ("done", "error"):
                        yield frame
                except (KeyboardInterrupt, GeneratorExit):
                    with suppress(WebSocketException):
                        socket.send(json.dumps({"id": "a", "type": "cancel"}))
                    raise
        except (OSError, WebSocketException) as cause:
            raise self._unreachable(cause) from cause
        if frame["type"] == "error":
            line = f"line {frame['line']}: " if "line" in frame and not frame["message"].startswith("line") else ""
            raise KvlabError(frame["code"], line + frame["message"])
        yield frame
