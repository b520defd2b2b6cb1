"""The two clients. Each only carries an operation's requests to the server, in its own way."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import os
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

import httpx

from ._errors import InvalidArguments, SkillcellError
from ._folder import Folder
from ._http import build, client_options, content, reaching
from ._operations import Operations
from ._run import AsyncRun, Run
from ._server import Path, PrivateServer
from ._steps import Request, Step, Steps
from ._types import ApprovalRequest, Decision, RunResult

F = TypeVar("F", bound=Callable[..., object])
P = ParamSpec("P")
T = TypeVar("T")
Operation = Callable[Concatenate[Operations, P], Steps[T]]


def _start(
    runtime: Operations, paths: Iterable[Path] | Path | None, config: Path | None, workspace: Path | None
) -> PrivateServer:
    runtime._is_private = True
    runtime._folder = None if workspace is None else Folder(workspace)
    listed = [paths] if isinstance(paths, (str, os.PathLike)) else paths or []
    return PrivateServer(listed, config, runtime._folder.root if runtime._folder else None)


def _refuse_workspace(workspace: object) -> None:
    if workspace is not None:
        message = "`workspace` needs a private server: a shared one never works in a folder that a client names."
        raise InvalidArguments("invalid_arguments", message, "Use `put_file` and `get_file`, or do without `connect`.")


def _describe_as(operation: Callable[..., object], returns: type | None = None) -> Callable[[F], F]:
    """Gives a method its operation's text and parameters, under the public name and with the final result's type."""

    def describe(method: F) -> F:
        functools.update_wrapper(method, operation, assigned=("__doc__",))
        method.__name__ = method.__qualname__ = operation.__name__.lstrip("_")
        hints = typing.get_type_hints(operation)
        method.__annotations__ = {**hints, "return": returns or typing.get_args(hints["return"])[-1]}
        signature = inspect.signature(operation, eval_str=True)
        vars(method)["__signature__"] = signature.replace(return_annotation=method.__annotations__["return"])
        return method

    return describe


def _blocking(operation: Operation[P, T]) -> Callable[Concatenate[SkillRuntime, P], T]:
    @_describe_as(operation)
    def call(runtime: SkillRuntime, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return runtime._drive(operation(runtime, *args, **kwargs))

    return call


def _awaitable(operation: Operation[P, T]) -> Callable[Concatenate[AsyncSkillRuntime, P], Coroutine[Any, Any, T]]:
    @_describe_as(operation)
    async def call(runtime: AsyncSkillRuntime, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await runtime._drive(operation(runtime, *args, **kwargs))

    return call


def _blocking_handle(operation: Operation[P, RunResult]) -> Callable[Concatenate[SkillRuntime, P], Run]:
    @_describe_as(operation, Run)
    def call(runtime: SkillRuntime, /, *args: P.args, **kwargs: P.kwargs) -> Run:
        return Run(runtime, runtime._drive(operation(runtime, *args, **kwargs)))

    return call


def _awaitable_handle(
    operation: Operation[P, RunResult],
) -> Callable[Concatenate[AsyncSkillRuntime, P], Coroutine[Any, Any, AsyncRun]]:
    @_describe_as(operation, AsyncRun)
    async def call(runtime: AsyncSkillRuntime, /, *args: P.args, **kwargs: P.kwargs) -> AsyncRun:
        return AsyncRun(runtime, await runtime._drive(operation(runtime, *args, **kwargs)))

    return call


class SkillRuntime(Operations):
    """Finds, loads and runs skills, through a private server that ends with this process.

    Without `skill_paths`, the usual folders are searched; `config` replaces the user's `skillcell.toml`. A run that
    no rule or grant covers is put to `approver`, and is denied if there is none. Calls that name no session share one.
    With `workspace`, all work is done in that folder. `keep` is the default for runs and for a model's calls.
    """

    def __init__(
        self,
        skill_paths: Iterable[Path] | Path | None = None,
        config: Path | None = None,
        approver: Callable[[ApprovalRequest], Decision] | None = None,
        *,
        workspace: Path | None = None,
        keep: bool = False,
    ) -> None:
        server = _start(self, skill_paths, config, workspace)
        self._keeps = keep
        self._open(server.url, server.token, approver, server)

    @classmethod
    def connect(
        cls,
        url: str,
        token: str,
        approver: Callable[[ApprovalRequest], Decision] | None = None,
        *,
        workspace: None = None,
        keep: bool = False,
    ) -> SkillRuntime:
        """The same client for `skillcell serve`. With no approver, a run can end as `approval_required`."""
        _refuse_workspace(workspace)
        runtime = cls.__new__(cls)
        runtime._keeps = keep
        runtime._open(url, token, approver, None)
        return runtime

    def _open(
        self, url: str, token: str, approver: Callable[[ApprovalRequest], Decision] | None, server: PrivateServer | None
    ) -> None:
        self._client, self._server = httpx.Client(**client_options(url, token)), server
        self._approver, self._has_approver = approver, approver is not None

    def _drive(self, steps: Steps[T]) -> T:
        resume: Callable[[], Step] = functools.partial(next, steps)
        while True:
            try:
                step = resume()
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                resume = functools.partial(steps.send, self._take(step))
            except BaseException as error:
                resume = functools.partial(steps.throw, error)

    def _take(self, step: Step) -> Any:
        if isinstance(step, ApprovalRequest):
            return self._approver and self._approver(step)
        if not isinstance(step, Request):
            return step()
        with reaching(self._client):
            return content(step, self._client.send(build(self._client, step)))

    def _stream(self, request: Request) -> Iterator[bytes]:
        with reaching(self._client):
            response = self._client.send(build(self._client, request), stream=True)
            with contextlib.closing(response):
                if not response.is_success:
                    response.read()
                    content(request, response)
                yield from response.iter_bytes()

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
    start_skill_script = _blocking_handle(Operations._start_skill_script)
    start_shell = _blocking_handle(Operations._start_shell)
    get_run = _blocking_handle(Operations._get_run)
    get_request = _blocking(Operations._get_request)
    review = _blocking(Operations._review)
    wait_for_answer = _blocking(Operations._wait_for_answer)
    list_runs = _blocking(Operations._list_runs)
    usage = _blocking(Operations._usage)
    answer = _blocking(Operations._answer)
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
        *,
        workspace: Path | None = None,
        keep: bool = False,
    ) -> None:
        server = _start(self, skill_paths, config, workspace)
        self._keeps = keep
        self._open(server.url, server.token, approver, server)

    @classmethod
    def connect(
        cls,
        url: str,
        token: str,
        approver: Callable[[ApprovalRequest], Decision | Awaitable[Decision]] | None = None,
        *,
        workspace: None = None,
        keep: bool = False,
    ) -> AsyncSkillRuntime:
        """The same client for `skillcell serve`. With no approver, a run can end as `approval_required`."""
        _refuse_workspace(workspace)
        runtime = cls.__new__(cls)
        runtime._keeps = keep
        runtime._open(url, token, approver, None)
        return runtime

    def _open(
        self, url: str, token: str, approver: Callable[[ApprovalRequest], object] | None, server: PrivateServer | None
    ) -> None:
        self._client, self._server = httpx.AsyncClient(**client_options(url, token)), server
        self._approver, self._has_approver = approver, approver is not None

    async def _drive(self, steps: Steps[T]) -> T:
        resume: Callable[[], Step] = functools.partial(next, steps)
        while True:
            try:
                step = resume()
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                resume = functools.partial(steps.send, await self._take(step))
            except (Exception, asyncio.CancelledError) as error:
                resume = functools.partial(steps.throw, error)

    async def _take(self, step: Step) -> Any:
        if isinstance(step, ApprovalRequest):
            answer = self._approver and self._approver(step)
            return await answer if inspect.isawaitable(answer) else answer
        if not isinstance(step, Request):
            return await asyncio.to_thread(step)
        with reaching(self._client):
            return content(step, await self._client.send(build(self._client, step)))

    async def _stream(self, request: Request) -> AsyncIterator[bytes]:
        with reaching(self._client):
            response = await self._client.send(build(self._client, request), stream=True)
            async with contextlib.aclosing(response):
                if not response.is_success:
                    await response.aread()
                    content(request, response)
                async for received in response.aiter_bytes():
                    yield received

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
    start_skill_script = _awaitable_handle(Operations._start_skill_script)
    start_shell = _awaitable_handle(Operations._start_shell)
    get_run = _awaitable_handle(Operations._get_run)
    get_request = _awaitable(Operations._get_request)
    review = _awaitable(Operations._review)
    wait_for_answer = _awaitable(Operations._wait_for_answer)
    list_runs = _awaitable(Operations._list_runs)
    usage = _awaitable(Operations._usage)
    answer = _awaitable(Operations._answer)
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
