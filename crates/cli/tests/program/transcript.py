"""Types the commands of a page's `console` blocks into a shell on a terminal, and compares what it shows with the page.

Arguments: the page, and the folder to start in. With UPDATE_PAGES set, it writes what it saw into the page instead.
A command that ends in `&` is a server. It gets port 0, and the port that it prints takes the place of the page's.
"""

import contextlib
import os
import pty
import re
import select
import signal
import sys

PAGE, HOME = sys.argv[1], os.environ["HOME"]
PORTS, DONE = ["8000", "8750"], "<done>"
QUESTION = re.compile(r"(\[N\]o: |\[y/N\] |Value of \w+[^:\n]*: )$")
CHANGING = r"\b[a-z]+_[0-9a-f]{12,}|v1-[0-9a-f]{8,}|\d{4}-\d\d-\d\d[T ][\d:.Z]+|\d+/\w+/\d+ [\d:]+|\d+ ms\b|\d+ bytes"


class Shell:
    def __init__(self):
        orders, self.orders = os.pipe()
        os.set_inheritable(orders, True)
        self.process, self.terminal = pty.fork()
        if not self.process:
            os.chdir(sys.argv[2])
            os.execvp("bash", ["bash", "-c", f'while read -r -u {orders} line; do eval "$line"; echo "{DONE}"; done'])
        self.ports = {}

    def read(self, is_enough):
        screen = ""
        while not is_enough(screen):
            assert select.select([self.terminal], [], [], 120)[0], screen
            screen += os.read(self.terminal, 65536).decode().replace("\r", "")
        return screen

    def type(self, command, expected):
        server = next((port for port in PORTS if command.endswith("&") and port in command), None)
        for stated, real in {**self.ports, **({server: "0"} if server else {})}.items():
            command = command.replace(stated, real)
        os.write(self.orders, f"{command}\n".encode())
        answers, screen = re.findall(r"(?:\[N\]o: |\[y/N\] )(\w+)$", expected, re.M), ""

        def has_ended(text):
            return DONE + "\n" in text and (not server or re.search(r"127\.0\.0\.1:\d+.*\n", text))

        while not has_ended(screen := screen + self.read(lambda new: has_ended(new) or QUESTION.search(new))):
            os.write(self.terminal, f"{answers.pop(0)}\n".encode())
        if server:
            self.ports[server] = re.search(r"127\.0\.0\.1:(\d+)", screen)[1]
        for stated, real in self.ports.items():
            screen = re.sub(rf"\b{real}\b", stated, screen)
        screen = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", screen).replace(DONE + "\n", "").replace(HOME, "/home/me")
        return re.sub(" +$", "", screen, flags=re.M)


def is_alike(expected, seen):
    """`…` on the page stands for anything."""
    expected, seen = (re.sub(" +", " ", re.sub(CHANGING, "X", text)).strip() for text in (expected, seen))
    return re.fullmatch(".*".join(map(re.escape, expected.split("…"))), seen, re.S)


def play(block):
    result = ""
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block[1], re.M):
        seen, played[:] = shell.type(command, expected), [command]
        if not is_alike(expected, seen):
            assert "UPDATE_PAGES" in os.environ, f"`{command}` showed:\n{seen}\nThe page has:\n{expected}"
            expected = seen
        result += f"$ {command}\n{expected}"
    return f"```console\n{result}```"


shell, played = Shell(), []
try:
    with open(PAGE) as file:
        page = re.sub(r"```console\n(.*?)```", play, file.read(), flags=re.S)
finally:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(shell.process, signal.SIGTERM)
assert played, "the page has no command"
if "UPDATE_PAGES" in os.environ:
    with open(PAGE, "w") as file:
        file.write(page)
