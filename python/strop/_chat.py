"""Turns messages and a template's variables into the JSON that the engine reads."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from . import _arguments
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


def variables_json(messages: Messages, variables: Mapping[str, Any]) -> str:
    for option in _NOT_SUPPORTED:
        if variables.get(option):
            raise Error(f"{option} is not supported. Leave it out")
    opens_turn = variables.get("add_generation_prompt")
    if opens_turn is None:
        opens_turn = not variables.get("continue_final_message")
    whole = {**variables, "messages": messages, "add_generation_prompt": bool(opens_turn)}
    try:
        text = json.dumps(whole, ensure_ascii=False, allow_nan=False, default=_plain)
    except (RecursionError, TypeError, ValueError) as error:
        raise Error(f"messages and variables must hold only what JSON can: {error}") from None
    return _arguments.text("a message", text)
