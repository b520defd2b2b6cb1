"""The real program with private state: as a laptop's console, and as a server with tenants."""

from __future__ import annotations

import io
import json
import os
import subprocess
import urllib.error
import urllib.request
import zipfile
from pathlib import Path

PROGRAM = os.environ["SKILLCELL_PROGRAM"]
PATIENCE_SECONDS = 120


def manifest(name, description="Greets whoever is named.", fields="", body="Run `scripts/main.sh`.\n"):
    return f"---\nname: {name}\ndescription: {description}\n{fields}---\n{body}"


def skill(name, script='echo "hello $1"\n', files=None, **parts):
    """A skill's files, by path."""
    return {"SKILL.md": manifest(name, **parts), "scripts/main.sh": script, **(files or {})}


def archive(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as zipped:
        for path, content in files.items():
            zipped.writestr(path, content)
    return packed.getvalue()


class Client:
    """Calls the HTTP API with one key."""

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __init__(self, origin, key):
        self.origin, self.key = origin, key

    def send(self, method, path, body=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.origin}/{path}", data, method=method)
        request.add_header("Authorization", f"Bearer {self.key}")
        try:
            with self.opener.open(request, timeout=PATIENCE_SECONDS) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as refusal:
            raise AssertionError(f"{method} {path}: {refusal.code} {refusal.read().decode()}") from None

    def get(self, path):
        return self.send("GET", path)

    def upload(self, files):
        return self.send("POST", "v1/skills", archive(files))

    def grant(self, name, **fields):
        return self.send("POST", "v1/grants", {"skill": name, **fields})

    def run(self, name, *args, **fields):
        what = {} if "command" in fields else {"script_name": "scripts/main.sh", "args": args}
        return self.send("POST", "v1/runs", {"skill_name": name, "wait_seconds": 100, **what, **fields})

    def ask(self, name, *args, **fields):
        """Leaves a pending request, and gives its id."""
        result = self.run(name, *args, **fields)
        assert result["status"] == "approval_required", result
        return result["request_id"]

    def answer(self, request_id):
        return self.get(f"v1/approvals/{request_id}/answer?wait_seconds=0")

    def grants(self):
        return self.get("v1/grants")["grants"]


class Machine:
    """A home, a folder of skills and a project, and one long-lived command that serves them."""

    def __init__(self, root: Path, settings=""):
        self.root, self.project = root, root / "project"
        for folder in ["home", "state", "skills", "project"]:
            (root / folder).mkdir()
        (root / "skillcell.toml").write_text(f'skill_paths = ["skills"]\n{settings}')
        self.variables = {"HOME": str(root / "home"), "SKILLCELL_HOME": str(root / "state"), "PATH": os.environ["PATH"]}

    def add(self, name, files, folder="skills"):
        for path, content in files.items():
            file = self.root / folder / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content)

    def start(self, *arguments, **streams):
        command = [PROGRAM, "--json", "--config", self.root / "skillcell.toml", *arguments]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **streams}
        # With a session of its own it has no terminal to ask on.
        return subprocess.Popen(command, cwd=self.project, env=self.variables, start_new_session=True, **streams)

    def skillcell(self, *arguments):
        return json.loads(self.start(*arguments).communicate(timeout=PATIENCE_SECONDS)[0])

    def serve(self, *arguments):
        log = self.root / "log"
        with log.open("w") as errors:
            self.process = self.start(*arguments, stderr=errors)
        printed = b""
        while not printed.rstrip().endswith(b"}"):
            line = self.process.stdout.readline()
            assert line, log.read_text()
            printed += line
        self.url = json.loads(printed)["url"]
        self.origin = "/".join(self.url.split("/")[:3])

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=PATIENCE_SECONDS)


class Tenant:
    """One tenant of a server, with the users `lead` (admin), `on-call` (approve), `support-bot` and `ci` (run)."""

    ROLES = {"lead": "admin", "on-call": "approve", "support-bot": "run", "ci": "run"}

    def __init__(self, server: Machine, name):
        self.server, self.name, self.tokens = server, name, {}

    def user(self, name):
        if name not in self.tokens:
            options = ["--tenant", self.name, "--role", self.ROLES[name], "--user", name]
            self.tokens[name] = self.server.skillcell("token", "create", *options)
        return Client(self.server.origin, self.tokens[name]["token"])

    @property
    def lead(self):
        return self.user("lead")

    @property
    def bot(self):
        return self.user("support-bot")

    def granted(self, name, *script, **parts):
        self.lead.upload(skill(name, *script, **parts))
        self.lead.grant(name)
