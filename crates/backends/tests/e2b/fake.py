"""A fake E2B service on 127.0.0.1:3000, control plane and gateway in one. Each sandbox is a Docker container.

It keeps the real one's awkward habits: zero values are left out, a signal reaches one process, a disconnect kills
nothing, a process is root's unless a user is named, `/tmp` is small, and a sandbox runs for an hour at most. Its
sandboxes have this machine's network and may make namespaces. A key of `e2b_01d` gets an older service.

`POST /_faults` makes the next calls fail: those for a sandbox, by its id; or, after they have been carried out, those
of a kind, by `create OWNER` or `SendInput ID`. A status of 200 lets a call pass.
"""

import base64
import datetime
import json
import os
import queue
import re
import secrets
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, parse_qsl, unquote, urlsplit

KEY, OLD_KEY, PAGE = os.environ["E2B_API_KEY"], "e2b_01d", 2
LIFETIME = 3600
sandboxes, faults, made_by_key = {}, {}, {}


class Refused(Exception):
    pass


def docker(*words):
    subprocess.run(["docker", *words], stdout=subprocess.DEVNULL, check=True)


def stamp(seconds):
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat()


class Sandbox:
    def __init__(self, body):
        if body["templateID"] != "skillcell":
            raise Refused(400, f"template '{body['templateID']}' not found")
        if body.get("timeout", 15) > LIFETIME or (body.get("pausedRetentionSeconds") or LIFETIME) < 3600:
            raise Refused(400, "the timeout is over an hour, or the retention under one")
        self.id, self.token, self.body = "i" + secrets.token_hex(8), secrets.token_hex(8), body
        self.metadata, self.state, self.processes, self.lock = (
            body.get("metadata") or {},
            "running",
            {},
            threading.Lock(),
        )
        free = [f"--security-opt={what}=unconfined" for what in ("seccomp", "apparmor", "systempaths")]
        image = os.environ["SKILLCELL_TEST_IMAGE"]
        docker(
            "run", "-d", "--name", self.id, "--network=host", "--tmpfs=/tmp:size=1m", *free, image, "catatonit", "-P"
        )
        self.started, self.end = time.time(), time.time() + body.get("timeout", 15)
        sandboxes[self.id] = self

    def shown(self, with_token=True):
        token = {"envdAccessToken": self.token} if with_token else {}
        sizes = {
            "pausedRetentionSeconds": self.body.get("pausedRetentionSeconds"),
            "cpuCount": 2,
            "memoryMB": 512,
            "diskSizeMB": 1024,
        }
        times = {"startedAt": stamp(self.started), "endAt": stamp(self.end), "expiresAt": None}
        names = {"sandboxID": self.id, "templateID": "skillcell", "clientID": "c", "envdVersion": "0.6.13"}
        return {**names, **times, **sizes, **token, "state": self.state, "metadata": self.metadata}

    def become(self, state):
        with self.lock:
            if self.state not in (state, "gone"):
                docker(*{"running": ["unpause"], "paused": ["pause"], "gone": ["rm", "-f"]}[state], self.id)
                self.state = state
                if state == "running":
                    self.started = time.time()
            if state == "gone":
                sandboxes.pop(self.id, None)


def find(identifier):
    sandbox = sandboxes.get(identifier)
    if sandbox is None:
        raise Refused(404, f"sandbox {identifier} not found")
    fail_if_asked(sandbox.id)
    return sandbox


def fail_if_asked(key):
    if (waiting := faults.get(key)) and (status := waiting.pop(0)) != 200:
        raise Refused(status, "a fault that was asked for")


def expire():
    while True:
        time.sleep(0.2)
        for sandbox in list(sandboxes.values()):
            if sandbox.state == "running" and min(sandbox.end, sandbox.started + LIFETIME) < time.time():
                sandbox.become("paused" if sandbox.body.get("autoPause") else "gone")


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def reply(self, status, body=None, headers=()):
        content = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in [("Content-Type", "application/json"), ("Content-Length", len(content)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def serve(self):
        url, body = urlsplit(self.path), self.read_body()
        try:
            if url.path.startswith("/process.Process/"):
                self.daemon(url.path.rpartition("/")[2], body)
            else:
                self.control(f"{self.command} {url.path}", parse_qs(url.query), json.loads(body or "{}"))
        except Refused as refusal:
            status, message = refusal.args
            self.reply(status, {"code": status, "message": message}, [("Retry-After", 1)] if status == 429 else [])

    do_GET = do_POST = do_DELETE = serve

    def control(self, route, query, body):
        if route == "POST /_faults":
            faults.update(body)
            return self.reply(204)
        key = self.headers.get("X-API-Key")
        if key not in (KEY, OLD_KEY):
            raise Refused(401, "invalid API key")
        if route == "GET /v2/sandboxes":
            wanted = {unquote(name): unquote(value) for name, value in parse_qsl(query.get("metadata", [""])[0])}
            found = [one.shown(False) for one in list(sandboxes.values()) if wanted.items() <= one.metadata.items()]
            start = int(query.get("nextToken", [0])[0])
            more = [("X-Next-Token", start + PAGE)] if len(found) > start + PAGE else []
            return self.reply(200, found[start : start + PAGE], more)
        if key == KEY:
            route = route.replace("POST /v2/", "POST /")
        if route == "POST /sandboxes":
            once = self.headers.get("Idempotency-Key") or secrets.token_hex()
            sandbox = made_by_key[once] = made_by_key.get(once) or Sandbox(body)
            fail_if_asked(f"create {sandbox.metadata.get('skillcell-owner')}")
            return self.reply(201, sandbox.shown())
        if not (parts := re.fullmatch(r"(\w+) /sandboxes/(\w+)(/\w+)?", route)):
            raise Refused(404, "no such route")
        sandbox = find(parts[2])
        match parts[1], parts[3]:
            case "GET", None:
                return self.reply(200, sandbox.shown())
            case "POST", "/connect":
                status, sandbox.end = (
                    201 if sandbox.state == "paused" else 200,
                    max(sandbox.end, time.time() + body.get("timeout", 300)),
                )
                sandbox.become("running")
                return self.reply(status, sandbox.shown())
            case "POST", "/timeout":
                sandbox.end = time.time() + body["timeout"]
            case "POST", "/pause":
                sandbox.become("paused")
                sandbox.end = time.time()
            case "DELETE", None:
                sandbox.become("gone")
            case _:
                raise Refused(404, "no such route")
        self.reply(204)

    def daemon(self, method, body):
        by_name = re.match(r"49983-(\w+)\.", self.headers["Host"])
        sandbox = find(by_name[1] if by_name else self.headers.get("E2b-Sandbox-Id"))
        if sandbox.state != "running":
            raise Refused(502, "the sandbox is not running")
        if self.headers.get("X-Access-Token") != sandbox.token:
            raise Refused(401, "wrong access token")
        if method == "Start":
            return self.start(sandbox, json.loads(body[5:]))
        body = json.loads(body)
        if (process := sandbox.processes.get(body["process"]["pid"])) is None:
            raise Refused(404, "no such process")
        try:
            if method == "SendInput":
                process.stdin.write(base64.b64decode(body["input"]["stdin"]))
                process.stdin.flush()
            elif method == "CloseStdin":
                process.stdin.close()
            else:
                docker("exec", "-u0", sandbox.id, "sh", "-c", f"kill -9 {body['process']['pid']}")
        except (OSError, ValueError):
            raise Refused(404, "no such process") from None
        fail_if_asked(f"{method} {sandbox.id}")
        self.reply(200, {})

    def frame(self, message, flags=0):
        text = json.dumps(message).encode()
        frame = bytes([flags]) + len(text).to_bytes(4, "big") + text
        try:
            self.wfile.write(b"%x\r\n%s\r\n%s" % (len(frame), frame, b"0\r\n\r\n" if flags else b""))
        except OSError:
            self.close_connection = True

    def start(self, sandbox, request):
        wanted = request["process"]
        user = base64.b64decode(self.headers.get("Authorization", "Basic ")[6:]).decode().rstrip(":") or "root"
        options = [f"--env={name}={value}" for name, value in wanted.get("envs", {}).items()]
        command = [
            "sh",
            "-c",
            'command -v "$0" >/dev/null && echo $$ && exec "$0" "$@"',
            wanted["cmd"],
            *wanted.get("args", []),
        ]
        command = ["docker", "exec", "-i", "-u", user, "-w", wanted.get("cwd") or "/", *options, sandbox.id, *command]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.send_response(200)
        self.send_header("Content-Type", "application/connect+json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if not (line := process.stdout.readline().strip()).isdigit():
            process.communicate()
            return self.frame({"error": {"code": "invalid_argument", "message": "error starting process"}}, 2)
        sandbox.processes[int(line)] = process
        if not request.get("stdin", True):
            process.stdin.close()
        self.frame({"event": {"start": {"pid": int(line)}}})
        events = queue.Queue(16)

        def watch(name):
            while chunk := getattr(process, name).read1(32 << 10):
                events.put({"data": {name: base64.b64encode(chunk).decode()}})
            events.put(None)

        for name in ("stdout", "stderr"):
            threading.Thread(target=watch, args=[name], daemon=True).start()
        for _ in range(2):
            for event in iter(events.get, None):
                self.frame({"event": event})
        code = {"exitCode": process.returncode} if process.wait() else {}
        del sandbox.processes[int(line)]
        self.frame({"event": {"end": {"exited": True, "status": f"exit status {process.returncode}", **code}}})
        self.frame({}, 2)


ThreadingHTTPServer.request_queue_size = 64
threading.Thread(target=expire, daemon=True).start()
ThreadingHTTPServer(("127.0.0.1", 3000), Handler).serve_forever()
