"""The other tools, each set up for the same job as nearly as it can be."""

import json
import os
from pathlib import Path

from rig import write


def bubblewrap(read_only: list[Path]) -> list[str]:
    """The same namespaces, with the least of the system that Python needs. It adds no seccomp, Landlock or limits."""
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv"]
    for path in map(Path, ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"]):
        command += ["--symlink", os.readlink(path)] if path.is_symlink() else ["--ro-bind-try", str(path)]
        command.append(str(path))
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path in read_only:
        command += ["--ro-bind", str(path), str(path)]
    return [*command, "--bind", ".", "/workspace", "--chdir", "/workspace", "--setenv", "LANG", "C.UTF-8"]


def system_mounts(mount_points: list[str]) -> list[str]:
    """More options for bubblewrap: the settings that a sandbox with these mount points shows, and what it covers."""
    options = []
    for point in mount_points:
        if point.startswith(("/etc/", "/opt/", "/var/cache/", "/var/lib/", "/var/spool/")):
            options += [] if point in ("/etc/alternatives", "/etc/ld.so.cache") else ["--ro-bind", point, point]
        elif point.startswith("/proc/"):
            options += ["--ro-bind", "/dev/null", point]
        elif point.startswith("/usr/"):
            options += ["--tmpfs", point]
    return options


def sandbox_runtime(root: Path) -> list[str]:
    """It may write to the current folder, and has no network."""
    files = {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
    write(root, {"srt.json": json.dumps({"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": files})})
    return ["srt", "--settings", str(root / "srt.json")]


def codex(root: Path) -> list[str]:
    """Likewise."""
    write(root, {"codex/config.toml": "sandbox_mode = 'workspace-write'\nanalytics.enabled = false"})
    return ["env", f"CODEX_HOME={root / 'codex'}", "codex", "sandbox", "--"]
