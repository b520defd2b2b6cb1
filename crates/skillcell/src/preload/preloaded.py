"""Imports what a script leads with, waits for a run, and then runs that run's script as Python itself would.

It imports only what Python has loaded already, so a script finds no module that it would not have found.
Where it cannot be sure of the same result, it executes a new Python on the script.
"""

import _io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, TracebackType
    from typing import Any

# It stands for the script's folder in `sys.path` until that is known.
NOWHERE = "/var/empty"
ONLY_SYNTAX_TREE = 1024
MAX_SCRIPT_BYTES = 2 << 20
MAX_ENTRIES = 2000
# The frames of ours below the script's.
OWN_FRAMES = 3
CACHES = (".cache", ".npm")
# A script with one of these looks at its own stack, process or age, where it would see this file.
LOOKS_AT_ITSELF = (
    b"_getframe cmdline currentframe extract_stack f_back faulthandler format_stack getouterframes "
    b"inspect orig_argv pdb print_stack psutil recursionlimit relativeCreated setprofile settrace "
    b"stack_info stacklevel walk_stack"
).split()
# What these do on import depends on the moment, or must not happen early.
NEVER_AHEAD = {"__future__", "__main__", "antigravity", "readline", "rlcompleter", "this"}
IN_MEMORY = (_io.BytesIO, _io.StringIO)
SETTINGS = ("cfg", "conf", "ini", "json", "toml", "yaml", "yml")


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        source = file.read(MAX_SCRIPT_BYTES)
    if len(source) == MAX_SCRIPT_BYTES or any(word in source for word in LOOKS_AT_ITSELF):
        raise ValueError(path)
    # Python checks a file's encoding more strictly than that of bytes.
    source.decode()
    return source


def leading_imports(statements: "list[Any]") -> "Iterator[tuple[str, str] | None]":
    """Each module with a name that is taken from it, and then None at the first statement that does anything else."""
    for node in statements:
        kind = type(node).__name__
        if kind == "Import":
            yield from ((alias.name, "") for alias in node.names)
        elif kind == "ImportFrom" and node.level == 0:
            yield from ((node.module, alias.name) for alias in node.names if node.module != "__future__")
        elif kind == "Try":
            yield from leading_imports(node.body + node.orelse + node.finalbody)
        elif kind != "Expr" or type(node.value).__name__ != "Constant":
            yield None


def imports_of(source: bytes) -> "list[tuple[str, str]]":
    # The script is parsed again when it is compiled, and a warning on its syntax must come only then.
    stream, sys.stderr = sys.stderr, None
    try:
        tree: Any = compile(source, "<ahead>", "exec", ONLY_SYNTAX_TREE)
    finally:
        sys.stderr = stream
    return list(iter(leading_imports([*tree.body, None]).__next__, None))


def modules_in(folder: str) -> "set[str]":
    return {name.partition(".")[0] for name in os.listdir(folder)}


def is_installed(name: str, is_standard_only: bool) -> bool:
    """A skill's own modules are found too, but they may read arguments or data as they load."""
    spec = next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
    if spec is None or spec.origin is None or name in NEVER_AHEAD:
        return False
    is_package = spec.origin.startswith(sys.prefix + "/") and "/site-packages/" in spec.origin
    is_standard = not spec.has_location or spec.origin.startswith(os.path.dirname(os.__file__) + "/")
    return not is_standard_only if is_package else is_standard and "-packages/" not in spec.origin


def harmless_imports(script: str, source: bytes, is_standard_only: bool) -> "list[tuple[str, str]]":
    """The leading imports up to the first of the skill's or the workspace's own, which could change any later one."""
    own, found = modules_in(os.path.dirname(os.path.realpath(script))), []
    for module, name in imports_of(source):
        top = module.partition(".")[0]
        if top in own or (top not in sys.modules and not is_installed(top, is_standard_only)):
            break
        found.append((module, name))
    return found


def packages_among(imports: "list[tuple[str, str]]") -> "list[str]":
    tops = dict.fromkeys(module.partition(".")[0] for module, _ in imports)
    return [top for top in tops if top not in sys.modules and not is_installed(top, True)]


def is_in_order(packages: "list[str]", imports: "list[tuple[str, str]]") -> bool:
    tops = dict.fromkeys(module.partition(".")[0] for module, _ in imports)
    return [top for top in tops if top in packages] == packages


def settings_in(workspace: str, home: str) -> "dict[str, tuple[int, int]]":
    """What a package may have read, or missed, as it loaded: the workspace's settings, and all files in the home."""
    found, folders, count = {}, [workspace, home], 0
    for folder in folders:
        for entry in list(os.scandir(folder)):
            count += 1
            if count > MAX_ENTRIES:
                raise ValueError(folder)
            stem, _, ending = entry.name.rpartition(".")
            if entry.is_dir(follow_symlinks=False):
                is_wanted = entry.name == "config" if folder == workspace else entry.name not in CACHES
                folders += [entry.path] if is_wanted else []
            elif folder != workspace or not stem or ending in SETTINGS or "config" in stem or "settings" in stem:
                status = entry.stat(follow_symlinks=False)
                found[entry.path] = (status.st_ino, status.st_ctime_ns)
    return found


class Watcher:
    """A finder that finds nothing, and notes each name that is looked for."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        self.names.add(name.partition(".")[0])


class NoArguments(list):  # type: ignore[type-arg]
    """Stands for `sys.argv`, and notes whether a module has wanted what is not known yet."""

    was_read = False

    def __len__(self) -> int:
        self.was_read = True
        return super().__len__()

    def __iter__(self) -> "Iterator[str]":
        self.was_read = True
        return super().__iter__()

    def __getitem__(self, place: "Any") -> "Any":
        self.was_read = True
        return super().__getitem__(place)


def borrow(name: str) -> "Any":
    """A built-in module, which does not stay in `sys.modules` on our account."""
    was_loaded, module = name in sys.modules, __import__(name)
    if not was_loaded:
        del sys.modules[name]
    return module


class Freezer:
    """Keeps the garbage collector off what the packages have made, since going through that is most of Python's exit.

    What a frozen cycle holds is never finalized. So all is thawed for an exit at which any object has a finalizer.
    """

    def __init__(self) -> None:
        # As a cycle that is frozen, this outlasts the collections at the exit.
        self.held: list[object] = [self]
        self.gc = borrow("gc")
        self.loaded: set[str] = set()
        # The first handler runs last.
        borrow("atexit").register(self.at_exit)

    def has_finalizers(self) -> bool:
        streams = [sys.__stdin__, sys.__stdout__, sys.__stderr__]
        layers = [getattr(stream, "buffer", None) for stream in streams]
        standard = {id(layer) for layer in streams + layers + [getattr(layer, "raw", None) for layer in layers]}
        objects = self.gc.get_objects()
        kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__") and kind not in IN_MEMORY}
        candidates = (each for each in objects if type(each) in kinds and id(each) not in standard)
        return any(type(each).__module__ != "_io" or not each.closed for each in candidates)

    def freeze(self) -> None:
        self.gc.collect()
        if not self.has_finalizers():
            self.loaded = set(sys.modules) - {"__main__"}
            self.gc.freeze()

    def at_exit(self) -> None:
        try:
            may_stay_frozen = bool(self.loaded) and not self.has_finalizers()
        except Exception:
            may_stay_frozen = False
        if may_stay_frozen:
            # Python empties the modules that are still alive, which frees what the script has put in them.
            self.held += [module for name, module in list(sys.modules.items()) if name not in self.loaded]
        elif self.loaded:
            self.gc.unfreeze()


class Spare:
    """This process, from its start until a script has it."""

    def __init__(self, script: str, is_standard_only: bool) -> None:
        self.folder, self.environment, self.watcher = os.getcwd(), dict(os.environ), Watcher()
        sys.path[0] = NOWHERE
        self.loaded = harmless_imports(script, read(script), is_standard_only)
        self.packages = packages_among(self.loaded)
        self.settings = self.settings_now()

    def settings_now(self) -> "dict[str, tuple[int, int]]":
        return settings_in(self.folder, self.environment.get("HOME", NOWHERE)) if self.packages else {}

    def load(self) -> None:
        """In a module that is named as a script is, so that a warning which the script would get is printed."""
        before, arguments, sys.argv = set(sys.modules), sys.argv, NoArguments(sys.argv[:1])
        sys.meta_path.insert(0, self.watcher)
        needed = []
        for module, name in self.loaded:
            count = len(sys.modules)
            exec(f"from {module} import {name}" if name else f"import {module}", {"__name__": "__main__"})
            needed += [(module, name)] if len(sys.modules) > count else []
        sys.meta_path.remove(self.watcher)
        if sys.argv.was_read or NOWHERE not in sys.path:
            raise ValueError("a module depends on the run")
        self.watcher.names |= {name.partition(".")[0] for name in set(sys.modules) - before}
        self.loaded, self.stand_in, sys.argv = needed, sys.argv, arguments

    def greet(self) -> None:
        os.write(2, b"ready\n")
        os.write(1, " ".join(["ready", *{module.partition(".")[0] for module, _ in self.loaded}]).encode() + b"\n")

    def code_of(self, script: str) -> "CodeType":
        """It fails unless the script would have loaded the same, from the same places."""
        source, folder = read(script), os.path.dirname(os.path.realpath(script))
        os.chdir(self.folder)
        if self.loaded:
            # A package that is not loaded yet may set a variable for one that is, so the list ends there.
            leading = harmless_imports(script, source, True)
            is_covered = set(self.loaded) <= set(leading) and is_in_order(self.packages, leading)
            if not is_covered or self.watcher.names & modules_in(folder) or self.settings != self.settings_now():
                raise ValueError(script)
        sys.path[sys.path.index(NOWHERE)] = folder
        return compile(source, script, "exec", dont_inherit=True)


def receive(count: int) -> bytes:
    """No more than that, since the rest of the input is the script's."""
    data = b""
    while len(data) < count:
        data += os.read(0, count - len(data)) or os._exit(1)
    return data


def show_as_scripts_own(error: BaseException) -> None:
    """Python prints an uncaught error next. This takes our frames out of its traceback for that."""
    hook, traceback = sys.excepthook, error.__traceback__ and error.__traceback__.tb_next

    def show(kind: "type[BaseException]", value: BaseException, _: "TracebackType | None") -> None:
        sys.excepthook, sys.last_traceback = hook, traceback
        hook(kind, value.with_traceback(traceback), traceback)

    sys.excepthook = show


def serve(names: "dict[str, Any]") -> None:
    """`names` are those of the real `__main__`."""
    spare = Spare(sys.argv[1], sys.argv[2] == "standard")
    freezer = Freezer() if spare.packages else None
    spare.load()
    if freezer:
        freezer.freeze()
    spare.greet()
    arguments = [os.fsdecode(word) for word in receive(int(receive(10))).split(b"\0")]
    try:
        code = spare.code_of(arguments[0])
    except Exception:
        os.execve(sys.executable, [sys.executable, *arguments], spare.environment)
    sys.argv[:] = spare.stand_in[:] = arguments
    sys.path_importer_cache.pop(NOWHERE, None)
    sys.path_importer_cache[arguments[0]] = sys.path_importer_cache.pop(names["__file__"], None)
    names.update(__file__=arguments[0], __loader__=type(names["__loader__"])("__main__", arguments[0]))
    sys.setrecursionlimit(sys.getrecursionlimit() + OWN_FRAMES)
    try:
        exec(code, names)
    except SystemExit:
        raise
    except BaseException as error:
        show_as_scripts_own(error)
        raise
