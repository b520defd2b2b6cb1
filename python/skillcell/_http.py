"""From a request to HTTP, and from the reply to a value or an error."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import httpx

from ._errors import InvalidArguments, Unauthorized, from_json, unavailable
from ._steps import Request


def client_options(url: str, token: str) -> dict[str, Any]:
    # Checked here, since the HTTP library's own complaint would show the token.
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise Unauthorized("unauthorized", "The token is empty, or has characters that no token has.")
    host = httpx.URL(url).host
    try:
        is_local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_local = host == "localhost"
    timeout = httpx.Timeout(120, connect=10, pool=None)
    # A company's proxy must not be sent the token of a server on this machine.
    return {
        "base_url": url,
        "headers": {"Authorization": f"Bearer {token}"},
        "timeout": timeout,
        "trust_env": not is_local,
    }


def build(client: httpx.Client | httpx.AsyncClient, request: Request) -> httpx.Request:
    if client.is_closed:
        raise unavailable("This runtime has been closed.")
    query = {name: value for name, value in request.query.items() if value is not None}
    body = request.body
    if not (body is None or isinstance(body, bytes)):
        try:
            body = json.dumps(body, default=_as_text).encode()
        except (TypeError, ValueError) as error:
            raise InvalidArguments("invalid_arguments", f"An argument cannot be sent: {error}.") from None
    return client.build_request(request.method, request.path, params=query, content=body, headers=request.headers)


def _as_text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"it is of the type {type(value).__name__}, and not text")


def content(request: Request, response: httpx.Response) -> Any:
    try:
        if response.is_success:
            return response.content if request.is_raw or not response.content else response.json()
        pause = response.headers.get("Retry-After")
        raise from_json(response.json()["error"], float(pause) if pause else None)
    except (KeyError, TypeError, ValueError):
        raise unavailable(f"{response.url} answered {response.status_code}, and not as skillcell does.") from None


@contextlib.contextmanager
def reaching(client: httpx.Client | httpx.AsyncClient) -> Iterator[None]:
    """Turns a failure of the connection into this package's error."""
    try:
        yield
    except httpx.HTTPError as error:
        raise unavailable(f"{client.base_url} did not answer: {error}") from error
