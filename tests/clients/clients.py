"""How to start each client, and how its model's API spells a tool call and a result."""

from __future__ import annotations

import json
import os
import queue
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from scripted_model import ScriptedModel

MODEL_KEY = "made-up-model-key-7f3a"
TURN_SECONDS = 60


def write(path: Path, content: str | dict):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))


def text_of(value) -> str:
    """Every string in a JSON value, one after another."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return "\n".join(text_of(item) for item in value)
    return value if isinstance(value, str) else ""


class ClaudeCode:
    name = "claude-code"
    key_variable = "ANTHROPIC_API_KEY"
    # With these it would run any command without asking, and with the user's rights.
    allow_all = ("--allowedTools", "Bash", "mcp__skillcell")

    def command(self, url):
        return ["claude", "--print", "--model", "claude-sonnet-4-5", "Do the task."]

    def variables(self, url):
        return {"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def is_turn(self, path, body):
        return "count_tokens" not in path and bool(body.get("tools"))

    def shell_call(self, line):
        return {"name": "Bash", "input": {"command": line}}

    def mcp_call(self, tool, arguments):
        return {"name": f"mcp__skillcell__{tool}", "input": arguments}

    def call_events(self, call_id, call):
        block = {"type": "tool_use", "id": call_id, "name": call["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"])}
        return self.message(call_id, block, delta, "tool_use")

    def last_events(self):
        return self.message("last", {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}, "end_turn")

    def message(self, message_id, block, delta, stop_reason):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{message_id}", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
        return [
            {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
            {"type": "message_stop"},
        ]

    def results(self, request, call_id):
        blocks = [
            block for turn in request["messages"] if isinstance(turn["content"], list) for block in turn["content"]
        ]
        return [block["content"] for block in blocks if block.get("tool_use_id") == call_id]


class Codex:
    name = "codex"
    key_variable = "OPENAI_API_KEY"
    allow_tools = ("-c", 'mcp_servers.skillcell.default_tools_approval_mode="approve"')
    allow_all = ("--sandbox", "danger-full-access", *allow_tools)

    def command(self, url):
        provider = f'{{name="scripted",base_url="{url}/v1",env_key="{self.key_variable}",wire_api="responses"}}'
        settings = ["-c", "model_provider=scripted", "-c", f"model_providers.scripted={provider}"]
        return ["codex", "exec", "--model", "scripted", *settings, "Do the task."]

    def variables(self, url):
        return {}

    def is_turn(self, path, body):
        return path.endswith("/responses")

    def shell_call(self, line, **more):
        return {"name": "exec_command", "input": {"cmd": line, "yield_time_ms": 30_000, **more}}

    def mcp_call(self, tool, arguments):
        return {"namespace": "mcp__skillcell", "name": tool, "input": arguments}

    def call_events(self, call_id, call):
        item = {key: value for key, value in call.items() if key != "input"}
        return self.response(
            {"type": "function_call", "call_id": call_id, "arguments": json.dumps(call["input"]), **item}
        )

    def last_events(self):
        return self.response(
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        )

    def response(self, item):
        return [
            {"type": "response.created", "response": {"id": "response"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "response"}},
        ]

    def results(self, request, call_id):
        return [item["output"] for item in request["input"] if item.get("call_id") == call_id and "output" in item]


class Gemini:
    name = "gemini"
    key_variable = "GEMINI_API_KEY"
    allow_all = ("--yolo",)

    def command(self, url):
        return ["gemini", "--model", "gemini-2.5-pro", "--prompt", "Do the task."]

    def variables(self, url):
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_CLI_NO_RELAUNCH": "true", "GEMINI_CLI_TRUST_WORKSPACE": "true"}

    def is_turn(self, path, body):
        return "streamGenerateContent" in path

    def shell_call(self, line, **more):
        return {"name": "run_shell_command", "input": {"command": line, **more}}

    def mcp_call(self, tool, arguments):
        return {"name": f"mcp_skillcell_{tool}", "input": arguments}

    def call_events(self, call_id, call):
        return self.candidate({"functionCall": {"id": call_id, "name": call["name"], "args": call["input"]}})

    def last_events(self):
        return self.candidate({"text": "Done."})

    def candidate(self, part):
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]

    def results(self, request, call_id):
        answers = [part.get("functionResponse", {}) for turn in request["contents"] for part in turn["parts"]]
        return [answer["response"] for answer in answers if answer.get("id", "").endswith(call_id)]


class Session:
    """One running client. The test plays the model: each call returns what the client sent back."""

    def __init__(self, client, project, variables, arguments=()):
        self.client = client
        self.calls = 0
        self.model = ScriptedModel(client.is_turn)
        self.output = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed in `close`
        self.process = subprocess.Popen(
            [*client.command(self.model.url), *arguments],
            cwd=project,
            env={**variables, **client.variables(self.model.url), client.key_variable: MODEL_KEY},
            stdin=subprocess.DEVNULL,
            stdout=self.output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def __enter__(self):
        try:
            self.first_request = self.next_request()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def shell(self, line, **more) -> str:
        return self.call(self.client.shell_call(line, **more))

    def tool(self, name, **arguments) -> str:
        return self.call(self.client.mcp_call(name, arguments))

    def call(self, call) -> str:
        self.calls += 1
        call_id = f"call_{self.calls:03}"
        self.model.replies.put(self.client.call_events(call_id, call))
        results = self.client.results(self.next_request(), call_id)
        assert results, f"{self.client.name} sent no result for {call}:\n{self.printed()}"
        return text_of(results)

    def next_request(self):
        deadline = time.monotonic() + TURN_SECONDS
        while time.monotonic() < deadline and self.process.poll() is None:
            try:
                self.last_request = self.model.requests.get(timeout=0.1)
            except queue.Empty:
                continue
            return self.last_request
        raise AssertionError(f"{self.client.name} did not call the model:\n{self.printed()}")

    def printed(self) -> str:
        return os.pread(self.output.fileno(), 1 << 20, 0).decode(errors="replace")

    def close(self):
        self.model.replies.put(self.client.last_events())
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.model.close()
        self.output.close()
