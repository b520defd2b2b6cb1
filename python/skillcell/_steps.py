"""The steps of an operation. Each client carries them out in its own way, so that a call is written only once."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

from ._errors import InvalidPath
from ._types import ApprovalRequest


@dataclass(frozen=True)
class Request:
    """One request to the server."""

    method: str
    path: str
    body: Mapping[str, Any] | bytes | None = None
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    is_raw: bool = False


T = TypeVar("T")
Step = Request | ApprovalRequest | Callable[[], object]
"""A request to send, a question for the approver, or work on this machine's files."""
Steps = Generator[Step, Any, T]


def part(text: str) -> str:
    """One part of a URL's path. A client would resolve dots itself, and so reach another route."""
    if (text := os.fspath(text)) in ("", ".", ".."):
        raise InvalidPath("invalid_path", f"{text!r} is not a name or a path.")
    return quote(text, safe="")


def pages(path: str, name: str, **query: Any) -> Steps[list[Any]]:
    """The items of every page of a list."""
    items: list[Any] = []
    while True:
        page = yield Request("GET", path, query={"limit": 1000, **query})
        items += page[name]
        if page["next_cursor"] is None:
            return items
        query["cursor"] = page["next_cursor"]
