"""The files of a workspace that is the user's own folder, which the server's file routes do not reach.

Scripts write there too, even during a call. So a path is opened one name at a time, and no link is followed.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import PurePosixPath

from ._errors import InvalidPath, ResourceNotFound, SkillcellError
from ._types import File

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_WRONG_KIND = (errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENXIO)


class Folder:
    """A folder of this machine that runs work in."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = os.path.realpath(root)

    def files(self) -> list[File]:
        found = []
        for folder, _, names, handle in os.fwalk(self.root):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    status = os.stat(name, dir_fd=handle, follow_symlinks=False)
                    if stat.S_ISREG(status.st_mode):
                        found.append(File(os.path.relpath(f"{folder}/{name}", self.root), status.st_size, None))
        return sorted(found, key=lambda file: file.path)

    def read(self, path: str) -> bytes:
        with self._parent(path) as (parent, name), open(_open_file(parent, name, os.O_RDONLY), "rb") as file:
            return file.read()

    def write(self, path: str, content: bytes) -> File:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with self._parent(path, create=True) as (parent, name), open(_open_file(parent, name, flags), "wb") as file:
            return File("/".join(_names(path)), file.write(content), None)

    def remove(self, path: str) -> None:
        with self._parent(path) as (parent, name):
            _remove(parent, name)

    @contextlib.contextmanager
    def _parent(self, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
        """The open folder that holds `path`, and its name there."""
        *folders, name = _names(path)
        try:
            with contextlib.ExitStack() as handles:
                handles.callback(os.close, parent := os.open(self.root, _FOLDER))
                for folder in folders:
                    if create:
                        with contextlib.suppress(FileExistsError):
                            os.mkdir(folder, dir_fd=parent)
                    handles.callback(os.close, parent := os.open(folder, _FOLDER | os.O_NOFOLLOW, dir_fd=parent))
                yield parent, name
        except OSError as error:
            raise _explain(error, path) from error


def _names(path: str) -> tuple[str, ...]:
    relative = PurePosixPath(os.fspath(path).removeprefix("/workspace/"))
    if relative.is_absolute() or not relative.parts or ".." in relative.parts or "\0" in str(relative):
        raise InvalidPath("invalid_path", f"{os.fspath(path)!r} is not a path in the workspace.")
    return relative.parts


def _open_file(parent: int, name: str, flags: int) -> int:
    # Without O_NONBLOCK, opening a named pipe would wait for ever.
    handle = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=parent)
    if not stat.S_ISREG(os.fstat(handle).st_mode):
        os.close(handle)
        raise OSError(errno.ENXIO, "Not a plain file")
    return handle


def _remove(parent: int, name: str) -> None:
    if not stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
        return os.unlink(name, dir_fd=parent)
    folder = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
    try:
        for child in os.listdir(folder):
            _remove(folder, child)
    finally:
        os.close(folder)
    os.rmdir(name, dir_fd=parent)


def _explain(error: OSError, path: str) -> SkillcellError:
    if error.errno == errno.ENOENT:
        return ResourceNotFound("resource_not_found", f"The workspace has no `{path}`.")
    if error.errno in _WRONG_KIND:
        return InvalidPath("invalid_path", f"`{path}` is not a plain file, or is reached through a link.")
    return SkillcellError("storage_failed", f"Cannot use `{path}` in the workspace: {error.strerror}.")
