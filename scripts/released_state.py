#!/usr/bin/env python3
"""Has a released program write its state, and keeps that as the fixture in crates/cli/tests/released.

Usage: released_state.py PROGRAM

PROGRAM must be built with `--features cluster`. It needs root, a package index and `scripts/engines/install`.
"""

from __future__ import annotations

import json
import os
import re
import sqlite3
import subprocess
import sys
import urllib.request
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parent.parent
FIXTURE = REPOSITORY / "crates/cli/tests/released"
# On a private mount, so that the state names no real folder.
ROOT = Path("/srv/released")
SECRET = "0123456789abcdef"
SCRIPT = 'echo "${#API_KEY} $(cat in.txt)"\n'
CONFIGURATION = """\
version = 1

[limits]
timeout_seconds = 60
session_idle_seconds = 4000000000

[approval]
default = "ask"
rules = { "demo:never.sh" = "deny" }

[skills.off]
enabled = false

[quotas]
sessions = 10
"""


def output(*command: str, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def write(path: str, text: str) -> None:
    (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
    (ROOT / path).write_text(text)


def write_skill(folder: str, files: dict[str, str]) -> None:
    manifest = f"---\nname: {Path(folder).name}\ndescription: Does a thing.\n---\n\nDo the thing.\n"
    for name, text in {"SKILL.md": manifest, **files}.items():
        write(f"{folder}/{name}", text)


class Program:
    """The released program, on the folders under ROOT."""

    def __init__(self, path: str) -> None:
        self.path = path

    def command(self, line: str, skills: str = "skills") -> list[str]:
        return [self.path, "--json", "--skills", str(ROOT / skills), *line.split()]

    def json(self, line: str, stdin: str = "", skills: str = "skills") -> Any:
        done = subprocess.run(self.command(line, skills), input=stdin, stdout=subprocess.PIPE, text=True)
        return without_error(json.loads(done.stdout))


def without_error(reply: Any) -> Any:
    if reply.get("error"):
        sys.exit(f"The released program failed: {reply}")
    return reply


def use_command_line(program: Program) -> dict[str, Any]:
    write("work/in.txt", "kept")
    program.json("secret set API_KEY", stdin=SECRET)
    program.json("approve demo --secret API_KEY --host api.example.com")
    session = program.json("session new")["session_id"]
    program.json(f"session put {session} in.txt")
    run = program.json(f"run demo a.sh --session {session}")
    pending = program.json("run other a.sh")["request_id"]
    return {"run": run, "request_id": pending, "events": program.json("log")["events"]}


def use_server(program: Program) -> dict[str, Any]:
    token = program.json("token create --tenant team --role admin --user ann")["token"]
    write_skill("sent", {"a.sh": SCRIPT})
    upload = Path(program.json("pack ../sent --output ../sent.zip")["path"]).read_bytes()
    with subprocess.Popen(program.command("serve --listen 127.0.0.1:0"), stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            return use_routes(json.loads(server.stdout.readline())["url"], token, upload)
        finally:
            server.terminate()


def use_routes(url: str, token: str, upload: bytes) -> dict[str, Any]:
    def call(method: str, path: str, body: Any = None) -> Any:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(url + path, data, {"Authorization": f"Bearer {token}"}, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.loads(reply.read() or "{}")

    call("POST", "/v1/skills", upload)
    call("PUT", "/v1/secrets/API_KEY", {"value": SECRET * 2})
    call("POST", "/v1/grants", {"skill": "sent", "secrets": ["API_KEY"]})
    policy = call("PUT", "/v1/policy", {"rules": {"other": "deny"}})
    session = call("POST", "/v1/sessions", {})["session_id"]
    call("PUT", f"/v1/sessions/{session}/files/in.txt", b"served")
    # So that the session's manifest has each kind of item.
    line = "mkdir folder && echo inner >folder/file && ln -s folder/file link"
    call("POST", "/v1/runs", {"skill_name": "sent", "command": line, "session_id": session})
    run = call("POST", "/v1/runs", {"skill_name": "sent", "script_name": "a.sh", "session_id": session})
    return {"token": token, "policy": policy, "run": run}


def install(program: Program) -> None:
    write_skill("work/vendor/kept", {"a.py": "import six\n"})
    program.json("add ./vendor/kept")
    program.json("prepare kept --yes", skills="work/.agents/skills")


def describe(path: Path) -> dict[str, str]:
    if path.is_symlink():
        return {"link": os.readlink(path)}
    mode = f"{path.stat().st_mode & 0o777:o}"
    return {"mode": mode} if path.is_dir() else {"mode": mode, "text": path.read_text()}


def files(*patterns: str) -> dict[str, Any]:
    found = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return {str(path.relative_to(ROOT)): describe(path) for path in found if not path.name.startswith("state.db")}


def dump_sqlite() -> str:
    database = sqlite3.connect(ROOT / "state/state/state.db")
    (version,) = database.execute("PRAGMA user_version").fetchone()
    return "\n".join(["PRAGMA journal_mode = wal;", *database.iterdump(), f"PRAGMA user_version = {version};", ""])


def dump_postgres() -> str:
    lines = output("pg_dump", "--inserts", "--no-owner", "released").splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith(("\n", "--", "\\", "SET ")))


def objects() -> dict[str, str]:
    """The bucket's objects, in hexadecimal."""

    def get(rest: str) -> bytes:
        user = "{AWS_ACCESS_KEY_ID}:{AWS_SECRET_ACCESS_KEY}".format_map(os.environ)
        signed = ["--aws-sigv4", f"aws:amz:{os.environ['AWS_REGION']}:s3", "--user", user]
        return subprocess.check_output(["curl", "-sf", *signed, f"{os.environ['AWS_ENDPOINT_URL']}/test{rest}"])

    keys = re.findall("<Key>released/(.*?)</Key>", get("?list-type=2&prefix=released").decode())
    return {key: get(f"/released/{key}").hex() for key in keys}


def use_shared_stores() -> None:
    output("createdb", "released")
    url = "postgres://postgres:{PGPASSWORD}@{PGHOST}/released?sslmode=verify-full&sslrootcert={PGSSLROOTCERT}"
    os.environ["SKILLCELL_DATABASE_URL"] = url.format_map(os.environ)
    os.environ.update(SKILLCELL_STORAGE_URL="s3://test/released", SKILLCELL_SECRET_KEY="k" * 32)


def make(program: Program, store: str) -> None:
    output("mount", "-t", "tmpfs", "tmpfs", str(ROOT.parent))
    write("state/skillcell.toml", CONFIGURATION)
    write_skill("skills/demo", {"a.sh": SCRIPT, "never.sh": ""})
    write_skill("skills/other", {"a.sh": "echo other\n"})
    write_skill("skills/off", {})
    (ROOT / "work").mkdir()
    os.chdir(ROOT / "work")
    os.environ["SKILLCELL_HOME"] = str(ROOT / "state")
    if store == "sqlite":
        install(program)
    else:
        use_shared_stores()
    fixture = {"root": str(ROOT), "server": use_server(program), "command_line": use_command_line(program)}
    if store == "sqlite":
        fixture["files"] = files("skills/**/*", "work/**/*", "state/skillcell.toml", "state/state", "state/state/**/*")
    else:
        fixture.update(files=files("skills/**/*", "state/skillcell.toml"), objects=objects())
    (FIXTURE / f"{store}.sql").write_text(dump_sqlite() if store == "sqlite" else dump_postgres())
    (FIXTURE / f"{store}.json").write_text(json.dumps(fixture, indent=1) + "\n")


def main() -> None:
    if len(sys.argv) == 3:
        return make(Program(sys.argv[1]), sys.argv[2])
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    FIXTURE.mkdir(exist_ok=True)
    again = [sys.executable, str(Path(__file__).resolve()), str(Path(sys.argv[1]).resolve())]
    os.environ["STORE"] = os.environ.get("SKILLCELL_TEST_ENGINES", "/var/tmp/skillcell-engines")
    subprocess.run(["unshare", "--mount", *again, "sqlite"], check=True)
    subprocess.run([str(REPOSITORY / "scripts/engines/with"), "stores", *again, "postgres"], check=True)


if __name__ == "__main__":
    main()
