"""Turns messages, tools, schemas and a template's variables into the JSON that the engine reads."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from . import _arguments, _core
from ._core import Error

Messages = Sequence[Mapping[str, Any]]

# Arguments of transformers' apply_chat_template, which would otherwise pass for variables and do nothing.
_NOT_SUPPORTED = ("return_tensors", "return_dict", "return_assistant_tokens_mask", "padding", "truncation")


def _plain(value: Any) -> Any:
    """For what JSON lacks: other mappings, and pydantic models such as the messages of the openai package."""
    if isinstance(value, Mapping):
        return dict(value)
    if callable(getattr(value, "model_dump", None)):
        return value.model_dump()
    raise TypeError(f"found {type(value).__name__}")


def _json_text(what: str, value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)
    except (RecursionError, TypeError, ValueError) as error:
        raise Error(f"{what} must hold only what JSON can: {error}") from None


def variables_json(messages: Messages, variables: Mapping[str, Any]) -> str:
    for option in _NOT_SUPPORTED:
        if variables.get(option):
            raise Error(f"{option} is not supported. Leave it out")
    opens_turn = variables.get("add_generation_prompt")
    if opens_turn is None:
        opens_turn = not variables.get("continue_final_message")
    whole = {**variables, "messages": messages, "add_generation_prompt": bool(opens_turn)}
    return _arguments.text("a message", _json_text("messages and variables", whole))


def schema_json(schema: object) -> str:
    if isinstance(schema, type) and callable(describe := getattr(schema, "model_json_schema", None)):
        schema = describe()
    if not isinstance(schema, Mapping | bool | str):
        raise Error(f"schema must be a dict, its JSON text or a pydantic class, found {type(schema).__name__}")
    return _arguments.text("schema", schema if isinstance(schema, str) else _json_text("a schema", schema))


def tool_options(tools: object, choice: object, is_parallel: bool) -> _core.ToolOptions:
    listed = _arguments.text("tools", _json_text("tools", [] if tools is None else tools))
    if choice is None or (isinstance(choice, str) and choice in _core.ToolChoice.__members__):
        return _core.ToolOptions(listed, _core.ToolChoice[choice or "auto"], "", bool(is_parallel))
    function = choice.get("function", choice) if isinstance(choice, Mapping) else None
    name = function.get("name") if isinstance(function, Mapping) else choice
    if not isinstance(name, str) or not name:
        raise Error(f'tool_choice must be "auto", "none", "required" or the name of a tool, found {choice!r:.100}')
    return _core.ToolOptions(listed, _core.ToolChoice.required, _arguments.text("tool_choice", name), False)


def tool_call(native: _core.ToolCall) -> dict[str, Any]:
    function = {"name": native.name, "arguments": json.loads(native.arguments)}
    return {"id": native.id, "type": "function", "function": function}
