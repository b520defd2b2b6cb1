"""Checks that E2B's own SDK can use the fake for every call that skillcell makes."""

import time

from e2b import AuthenticationException, CommandExitException, NotFoundException, Sandbox, SandboxQuery


def raises(kind, call):
    try:
        call()
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


def listed(**metadata):
    pages, found = Sandbox.list(SandboxQuery(metadata=metadata)), {}
    while pages.has_next:
        found |= {one.sandbox_id: one.state.value for one in pages.next_items()}
    return found


made = [Sandbox.create("skillcell", timeout=60, metadata={"a": "b", "n": str(n)}) for n in range(3)]
first = made[0]
assert listed(a="b") == {one.sandbox_id: "running" for one in made}
assert listed(a="b", n="0").keys() == {first.sandbox_id}
assert first.commands.run("echo kept >/tmp/file; whoami", user="user").stdout == "user\n"
failed = raises(CommandExitException, lambda: first.commands.run("echo no >&2; exit 3"))
assert (failed.exit_code, failed.stderr) == (3, "no\n")

cat = first.commands.run("cat", background=True, stdin=True)
first.commands.send_stdin(cat.pid, "é\n")
first.commands.close_stdin(cat.pid)
assert cat.wait().stdout == "é\n"

first.pause()
assert listed(n="0") == {first.sandbox_id: "paused"}
assert Sandbox.connect(first.sandbox_id).commands.run("cat /tmp/file").stdout == "kept\n"
first.set_timeout(1)
for _ in range(300):
    if not listed(n="0"):
        break
    time.sleep(0.1)
raises(NotFoundException, lambda: Sandbox.connect(first.sandbox_id))
raises(AuthenticationException, lambda: Sandbox.create("skillcell", api_key="e2b_bad0"))
assert [one.kill() for one in made] == [False, True, True]
print("E2B's SDK works with the fake.")
