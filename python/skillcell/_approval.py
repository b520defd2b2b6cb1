"""Reading and answering the requests that wait for a person."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from ._errors import NotFound
from ._steps import Request, Steps, part
from ._types import Answer, ApprovalRequest, RequestStatus, read


def fetch(request_id: str) -> Steps[ApprovalRequest]:
    return read(ApprovalRequest, (yield Request("GET", f"/v1/approvals/{part(request_id)}")))


def terms(user: str | None, seconds: int | None) -> dict[str, Any]:
    """Only those that are given, since an older server refuses the fields."""
    return {name: value for name, value in [("user", user), ("expires_in_seconds", seconds)] if value is not None}


def wait(request_id: str, seconds: float) -> Steps[RequestStatus]:
    """In short requests, which no proxy gives up on."""
    deadline = time.monotonic() + seconds
    while True:
        left = max(deadline - time.monotonic(), 0)
        query = {"wait_seconds": min(left, 30)}
        status = read(RequestStatus, (yield Request("GET", f"/v1/approvals/{part(request_id)}/answer", query=query)))
        if status.state != "pending" or left <= 30:
            return status


def send(request_id: str, answer: Answer) -> Steps[None]:
    body: dict[str, Any] = {"approve": answer.decision != "deny", "reason": answer.reason}
    if body["approve"]:
        body |= {"scope": answer.decision, **terms(answer.user, answer.expires_in_seconds)}
    yield Request("POST", f"/v1/approvals/{part(request_id)}", body)


def send_if_waiting(request_id: str, answer: Answer) -> Steps[None]:
    """A call that asked for the same thing may have answered it, and then the next attempt shows how it stands."""
    with contextlib.suppress(NotFound):
        yield from send(request_id, answer)


def denied(result: dict[str, Any], reason: str) -> dict[str, Any]:
    """What a result that needed approval becomes after a no."""
    return {**result, "status": "denied", "outcome": reason, "hint": None, "request_id": None}


def as_answer(given: object) -> Answer:
    """Only a plain yes approves: a reason that was returned by mistake is true as well."""
    if isinstance(given, Answer) and given.decision in ("once", "always"):
        return given
    if isinstance(given, Answer) and given.decision == "deny":
        return Answer("deny", given.reason or "The approver said no.")
    if given is True or given == "once":
        return Answer("once")
    if given == "always":
        return Answer("always")
    if given is False or given is None or given in ("deny", "no", ""):
        return as_answer(Answer("deny"))
    raise TypeError(f"an answer is a bool, 'once', 'always', 'no' or an Answer, not {given!r}")
