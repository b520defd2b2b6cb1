"""The tools for a model: their definitions in each API's shape, and their outputs."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from typing import Any, Literal

from ._errors import SkillcellError
from ._types import Image, ToolOutput

Shape = Literal["openai", "openai-responses", "anthropic"]

RUN_TOOLS = ("run_skill_script", "shell_exec")
WORKSPACE_TOOLS = (
    *RUN_TOOLS,
    "list_sandbox_files",
    "read_sandbox_file",
    "write_sandbox_file",
    "edit_sandbox_file",
    "stop_cell",
)


def define(tool: Mapping[str, Any], shape: Shape, strict: bool) -> dict[str, Any]:
    """One of the server's definitions, as a model's API takes it."""
    schema = tool["input_schema"]
    # Which workspace a model gets is the caller's choice.
    schema["properties"].pop("session_id", None)
    if strict:
        schema = _strict(schema)
    named = {"name": tool["name"], "description": tool["description"]}
    if shape == "anthropic":
        return {**named, "input_schema": schema}
    if shape == "openai-responses":
        return {"type": "function", "strict": strict, **named, "parameters": schema}
    return {"type": "function", "function": {**named, "parameters": schema, **({"strict": True} if strict else {})}}


def _strict(schema: Mapping[str, Any]) -> dict[str, Any]:
    """In OpenAI's strict mode every argument is required, so an optional one has to take null."""
    properties = {
        name: each if name in schema["required"] else _nullable(each) for name, each in schema["properties"].items()
    }
    return {**schema, "properties": properties, "required": list(properties), "additionalProperties": False}


def _nullable(schema: Mapping[str, Any]) -> dict[str, Any]:
    kind = {key: value for key, value in schema.items() if key != "description"}
    return {"anyOf": [kind, {"type": "null"}], "description": schema["description"]}


def read_output(reply: Mapping[str, Any]) -> ToolOutput:
    image = reply["image"] and Image(reply["image"]["media_type"], base64.b64decode(reply["image"]["data"]))
    return ToolOutput(reply["text"], reply["is_error"], image)


def fault(error: SkillcellError) -> ToolOutput:
    """An error as the model is told of it."""
    shown = {"code": error.code, "message": error.message, "hint": error.hint}
    return ToolOutput(json.dumps({"error": shown}), True, None)
