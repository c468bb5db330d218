"""Turns a column of chats back into the messages that were saved, and tokenizes them by a template."""

import json
import re
import warnings
from typing import Any

import numpy as np

from feedline import core
from feedline.core import nest

_GENERATION_BLOCK = re.compile(r"\{%-?\s*generation\s*-?%\}")
_PROMPT_ROLES = ("system", "developer", "user")


def lists_of(key: str, column: Any, spec: Any) -> list[Any]:
    """Returns each row's messages or tools as a list of dicts, or None if it has none.

    A row may be JSON text, a list of JSON texts or of dicts, or lie in a table's nested columns.
    """
    rows = nest.map_leaves(_as_list, column)
    try:
        if isinstance(rows, dict):
            rows = [_from_columns(key, row, spec, is_list=True) for row in _transposed(rows)]
        rows = [[*map(_parsed, x)] if isinstance(x, list) else x for x in map(_parsed, rows)]
        json.dumps(rows, ensure_ascii=False, default=str).encode()  # Finds half a surrogate pair.
    except (json.JSONDecodeError, UnicodeError) as error:
        raise core.DataError(f"A row of {key!r} is not valid JSON in UTF-8: {error}.") from None
    for row in filter(None, rows):
        if not (isinstance(row, list) and all(isinstance(item, dict) for item in row)):
            raise core.DataError(
                f"Each row of {key!r} must be a list of objects, or its JSON text, not {row!r:.80}."
            )
    return [row or None for row in rows]


def _as_list(leaf: Any) -> Any:
    if isinstance(leaf, list):
        return leaf
    return leaf.to_list() if isinstance(leaf, core.Ragged) else leaf.tolist()


def _parsed(value: Any) -> Any:
    while value and isinstance(value, bytes | str):  # A JSON file may hold JSON in a string.
        value = json.loads(value)
    return value


def _transposed(columns: dict[str, Any]) -> list[dict[str, Any]]:
    each = (_transposed(x) if isinstance(x, dict) else x for x in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*each, strict=True)]


def _from_columns(path: str, value: Any, spec: Any, *, is_list: bool = False) -> Any:
    """Rebuilds a value from a table, where a list of objects is a dict of lists and a gap is filled."""
    is_dict = isinstance(value, dict)
    has_lists = is_dict and all(isinstance(leaf, list) for leaf in nest.leaves(value))
    if has_lists and is_list:
        return [_from_columns(path, item, spec) for item in _transposed(value)]
    # A gap also turns a column's integers into floats.
    is_unclear = has_lists or _is_gap(value) or (isinstance(value, float) and value.is_integer())
    if is_unclear and re.search("/(arguments|parameters)/", path):
        raise core.DataError(
            f"{path!r} is {value!r:.60} in a table's columns, which may not be what was saved. Save "
            "the chats as JSON Lines, or store their tools and arguments as JSON text."
        )
    if is_dict:
        known = spec if isinstance(spec, dict) else {}
        fields = {
            k: _from_columns(f"{path}/{k}", x, known.get(k), is_list=k in ("content", "tool_calls"))
            for k, x in value.items()
        }
        gaps = {k for k, x in fields.items() if _is_gap(value[k], x)} - {"content", "text"}
        return {k: x for k, x in fields.items() if k not in gaps}
    if isinstance(value, list):
        return [_from_columns(path, item, spec) for item in value]
    if getattr(spec, "meaning", None) == "json":
        return json.loads(value or "null")
    return value.decode() if isinstance(value, bytes) else value


def _is_gap(*forms: Any) -> bool:
    return any(value in (b"", []) or value != value for value in forms)


def encoded(
    tokenizer: Any, chats: list[Any], tools: Any, options: dict[str, Any]
) -> tuple[list[Any], list[Any]]:
    """Returns the tokens and the assistant masks of some chats that have the same tools."""

    def apply(messages: Any, **more: Any) -> Any:
        try:
            return tokenizer.apply_chat_template(messages, tools=tools, **options, **more)
        except Exception as error:  # A template may raise any kind.
            for chat in chats if messages is chats else ():  # Finds the one at fault.
                apply(chat, tokenize=False)
            raise core.DataError(
                f"The chat template fails on {messages!r:.300}: {error}"
            ) from error

    quiet = {"return_attention_mask": False, "verbose": False}
    if _GENERATION_BLOCK.search(tokenizer.get_chat_template(options.get("chat_template"), tools)):
        found = apply(
            chats, return_dict=True, return_assistant_tokens_mask=True, tokenizer_kwargs=quiet
        )
        masks = found["assistant_masks"]
    else:
        texts = apply(chats, tokenize=False)
        found = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, **quiet)
        rows = zip(chats, texts, found["offset_mapping"], strict=True)
        masks = [_mask_by_prefixes(apply, *row) for row in rows]
    for chat in (chat for chat, mask in zip(chats, masks, strict=True) if not np.any(mask)):
        if any(message["role"] not in _PROMPT_ROLES for message in chat):
            raise core.DataError(
                f"No token of the chat {chat!r:.200} is in a reply. A reply has the role "
                "'assistant', and the chat template must show it."
            )
        warnings.warn("A chat has no reply, so none of its tokens is trained on.", stacklevel=1)
    return found["input_ids"], masks


def _mask_by_prefixes(apply: Any, chat: list[Any], text: str, offsets: Any) -> core.Array:
    """Marks the tokens between the end of each reply's prompt and the end of the chat up to the reply."""
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    mask = np.zeros(len(starts), bool)
    for turn in (n for n, message in enumerate(chat) if message["role"] == "assistant"):
        prompt = turn and apply(chat[:turn], tokenize=False, add_generation_prompt=True)
        replied = text if turn + 1 == len(chat) else apply(chat[: turn + 1], tokenize=False)
        if not (prompt and replied.startswith(prompt) and text.startswith(replied)):
            raise core.ArgumentError(
                f"Cannot tell which tokens are message {turn} of {chat!r:.200}, since the chat "
                f"template's text of its prompt, or of the chat so far, does not start the whole. Pass a "
                "chat_template= that marks the replies with {% generation %}, such as "
                "trl.chat_template_utils.get_training_chat_template(tokenizer)."
            )
        mask |= (ends > len(prompt)) & (starts < len(replied))
    return mask
