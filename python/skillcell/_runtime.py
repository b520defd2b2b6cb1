"""The two clients. Each only carries an operation's requests to the server, in its own way."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import ipaddress
import json
import os
import re
import typing
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar

import httpx

from ._errors import InvalidArguments, SkillcellError, Unauthorized, from_json, unavailable
from ._operations import Operations, Request, Steps
from ._server import Path, PrivateServer
from ._types import ApprovalRequest, Decision

F = TypeVar("F", bound=Callable[..., object])
P = ParamSpec("P")
T = TypeVar("T")
Operation = Callable[Concatenate[Operations, P], Steps[T]]


def _client_options(url: str, token: str) -> dict[str, Any]:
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


def _build(client: httpx.Client | httpx.AsyncClient, request: Request) -> httpx.Request:
    if client.is_closed:
        raise unavailable("This runtime has been closed.")
    query = {name: value for name, value in request.query.items() if value is not None}
    content = request.body
    if not (content is None or isinstance(content, bytes)):
        try:
            content = json.dumps(content, default=_as_text).encode()
        except (TypeError, ValueError) as error:
            raise InvalidArguments("invalid_arguments", f"An argument cannot be sent: {error}.") from None
    return client.build_request(request.method, request.path, params=query, content=content)


def _as_text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"it is of the type {type(value).__name__}, and not text")


def _content(request: Request, response: httpx.Response) -> Any:
    try:
        if response.is_success:
            return response.content if request.is_raw or not response.content else response.json()
        pause = response.headers.get("Retry-After")
        raise from_json(response.json()["error"], float(pause) if pause else None)
    except (KeyError, TypeError, ValueError):
        raise unavailable(f"{response.url} answered {response.status_code}, and not as skillcell does.") from None


def _start(runtime: Operations, paths: Iterable[Path] | Path | None, config: Path | None) -> PrivateServer:
    runtime._is_private = True
    return PrivateServer([paths] if isinstance(paths, (str, os.PathLike)) else paths or [], config)


def _describe_as(operation: Callable[..., object]) -> Callable[[F], F]:
    """Gives a method its operation's text and parameters, under the public name and with the final result's type."""

    def describe(method: F) -> F:
        functools.update_wrapper(method, operation, assigned=("__doc__",))
        method.__name__ = method.__qualname__ = operation.__name__.lstrip("_")
        hints = typing.get_type_hints(operation)
        method.__annotations__ = {**hints, "return": typing.get_args(hints["return"])[-1]}
        signature = inspect.signature(operation, eval_str=True)
        vars(method)["__signature__"] = signature.replace(return_annotation=method.__annotations__["return"])
        return method

    return describe


def _blocking(operation: Operation[P, T]) -> Callable[Concatenate[SkillRuntime, P], T]:
    @_describe_as(operation)
    def call(runtime: SkillRuntime, /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = operation(runtime, *args, **kwargs)
        resume: Callable[[], Request | ApprovalRequest] = functools.partial(next, steps)
        while True:
            try:
                step = resume()
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                resume = functools.partial(steps.send, runtime._take(step))
            except BaseException as error:
                resume = functools.partial(steps.throw, error)

    return call


def _awaitable(operation: Operation[P, T]) -> Callable[Concatenate[AsyncSkillRuntime, P], Coroutine[Any, Any, T]]:
    @_describe_as(operation)
    async def call(runtime: AsyncSkillRuntime, /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = operation(runtime, *args, **kwargs)
        resume: Callable[[], Request | ApprovalRequest] = functools.partial(next, steps)
        while True:
            try:
                step = resume()
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                resume = functools.partial(steps.send, await runtime._take(step))
            except (Exception, asyncio.CancelledError) as error:
                resume = functools.partial(steps.throw, error)

    return call


class SkillRuntime(Operations):
    """Finds, loads and runs skills, through a private server that ends with this process.

    Without `skill_paths`, the usual folders are searched; `config` replaces the user's `skillcell.toml`. A run that
    no rule or grant covers is put to `approver`, and is denied if there is none. Calls that name no session share one.
    """

    def __init__(
        self,
        skill_paths: Iterable[Path] | Path | None = None,
        config: Path | None = None,
        approver: Callable[[ApprovalRequest], Decision] | None = None,
    ) -> None:
        server = _start(self, skill_paths, config)
        self._open(server.url, server.token, approver, server)

    @classmethod
    def connect(
        cls, url: str, token: str, approver: Callable[[ApprovalRequest], Decision] | None = None
    ) -> SkillRuntime:
        """The same client for `skillcell serve`. With no approver, a run can end as `approval_required`."""
        runtime = cls.__new__(cls)
        runtime._open(url, token, approver, None)
        return runtime

    def _open(
        self, url: str, token: str, approver: Callable[[ApprovalRequest], Decision] | None, server: PrivateServer | None
    ) -> None:
        self._client, self._server = httpx.Client(**_client_options(url, token)), server
        self._approver, self._has_approver = approver, approver is not None

    def _take(self, step: Request | ApprovalRequest) -> Any:
        if isinstance(step, ApprovalRequest):
            return self._approver and self._approver(step)
        try:
            return _content(step, self._client.send(_build(self._client, step)))
        except httpx.HTTPError as error:
            raise unavailable(f"{self._client.base_url} did not answer: {error}") from error

    def close(self) -> None:
        """Deletes the session that calls shared, and stops a private server. Other sessions stay until they expire."""
        if self._session_id:
            with contextlib.suppress(SkillcellError):
                self.delete_session(self._session_id)
        self._client.close()
        if self._server:
            self._server.stop()

    def __enter__(self) -> SkillRuntime:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    list_skills = _blocking(Operations._list_skills)
    load_skill = _blocking(Operations._load_skill)
    read_skill_resource = _blocking(Operations._read_skill_resource)
    run_skill_script = _blocking(Operations._run_skill_script)
    shell_exec = _blocking(Operations._shell_exec)
    approve = _blocking(Operations._approve)
    revoke = _blocking(Operations._revoke)
    set_secret = _blocking(Operations._set_secret)
    remove_secret = _blocking(Operations._remove_secret)
    new_session = _blocking(Operations._new_session)
    list_sessions = _blocking(Operations._list_sessions)
    delete_session = _blocking(Operations._delete_session)
    list_cells = _blocking(Operations._list_cells)
    stop_cell = _blocking(Operations._stop_cell)
    list_files = _blocking(Operations._list_files)
    put_file = _blocking(Operations._put_file)
    get_file = _blocking(Operations._get_file)
    delete_file = _blocking(Operations._delete_file)
    instructions = _blocking(Operations._instructions)
    tools = _blocking(Operations._tools)
    call_tool = _blocking(Operations._call_tool)


class AsyncSkillRuntime(Operations):
    """`SkillRuntime` for asyncio. Its approver may be a coroutine function, and cancelling a call cancels its run."""

    def __init__(
        self,
        skill_paths: Iterable[Path] | Path | None = None,
        config: Path | None = None,
        approver: Callable[[ApprovalRequest], Decision | Awaitable[Decision]] | None = None,
    ) -> None:
        server = _start(self, skill_paths, config)
        self._open(server.url, server.token, approver, server)

    @classmethod
    def connect(
        cls, url: str, token: str, approver: Callable[[ApprovalRequest], Decision | Awaitable[Decision]] | None = None
    ) -> AsyncSkillRuntime:
        """The same client for `skillcell serve`. With no approver, a run can end as `approval_required`."""
        runtime = cls.__new__(cls)
        runtime._open(url, token, approver, None)
        return runtime

    def _open(
        self, url: str, token: str, approver: Callable[[ApprovalRequest], object] | None, server: PrivateServer | None
    ) -> None:
        self._client, self._server = httpx.AsyncClient(**_client_options(url, token)), server
        self._approver, self._has_approver = approver, approver is not None

    async def _take(self, step: Request | ApprovalRequest) -> Any:
        if isinstance(step, ApprovalRequest):
            answer = self._approver and self._approver(step)
            return await answer if inspect.isawaitable(answer) else answer
        try:
            return _content(step, await self._client.send(_build(self._client, step)))
        except httpx.HTTPError as error:
            raise unavailable(f"{self._client.base_url} did not answer: {error}") from error

    async def close(self) -> None:
        """Deletes the session that calls shared, and stops a private server. Other sessions stay until they expire."""
        if self._session_id:
            with contextlib.suppress(SkillcellError):
                await self.delete_session(self._session_id)
        await self._client.aclose()
        if self._server:
            await asyncio.to_thread(self._server.stop)

    async def __aenter__(self) -> AsyncSkillRuntime:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    list_skills = _awaitable(Operations._list_skills)
    load_skill = _awaitable(Operations._load_skill)
    read_skill_resource = _awaitable(Operations._read_skill_resource)
    run_skill_script = _awaitable(Operations._run_skill_script)
    shell_exec = _awaitable(Operations._shell_exec)
    approve = _awaitable(Operations._approve)
    revoke = _awaitable(Operations._revoke)
    set_secret = _awaitable(Operations._set_secret)
    remove_secret = _awaitable(Operations._remove_secret)
    new_session = _awaitable(Operations._new_session)
    list_sessions = _awaitable(Operations._list_sessions)
    delete_session = _awaitable(Operations._delete_session)
    list_cells = _awaitable(Operations._list_cells)
    stop_cell = _awaitable(Operations._stop_cell)
    list_files = _awaitable(Operations._list_files)
    put_file = _awaitable(Operations._put_file)
    get_file = _awaitable(Operations._get_file)
    delete_file = _awaitable(Operations._delete_file)
    instructions = _awaitable(Operations._instructions)
    tools = _awaitable(Operations._tools)
    call_tool = _awaitable(Operations._call_tool)
