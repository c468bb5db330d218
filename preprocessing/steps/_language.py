"""Steps from text and chats to the inputs of a language model."""

import collections
import itertools
import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.core import nest, padding, specs
from feedline.pipeline import BatchInfo
from feedline.preprocessing import _chats, _sentencepiece
from feedline.preprocessing._rows import as_bytes, as_leaf
from feedline.preprocessing._step import Columns, Step, as_key, as_keys, built_in


@built_in
def encode_text(tokenizer: Any, key: str = "text", *, bos: bool = False, eos: bool = False) -> Step:
    """Replaces each row's text with `tokens`, a `Ragged` of int32, as the tokenizer's own call gives them.

    Args:
        tokenizer: A Hugging Face tokenizer, or its name, folder or `tokenizer.json`. Or a SentencePiece
            processor, or the path or URL of its `.model` file.
        key: The key of the text.
        bos: Whether to begin with the start token, if the tokenizer does not.
        eos: Whether to finish with the end token, if the tokenizer does not. Pretraining needs it.
    """
    tokenizer, digest = _loaded(tokenizer)
    is_pieces = hasattr(tokenizer, "eos_id")

    def special(name: str) -> list[int]:
        found = getattr(tokenizer, f"{name}_id" if is_pieces else f"{name}_token_id")
        if (number := found() if is_pieces else found) in (None, -1):
            raise core.ArgumentError(f"The tokenizer has no {name} token, so {name} must be false.")
        return [number]

    def encode(texts: list[str]) -> Any:
        if is_pieces or not texts:
            return texts and tokenizer.encode(texts)
        return tokenizer(texts, return_attention_mask=False, verbose=False)["input_ids"]

    # This call also resets the tokenizer's padding, which threads could not do at the same time.
    (own,) = encode(["a"])
    first = special("bos") if bos and own[:1] != special("bos") else []
    last = special("eos") if eos and own[-1:] != special("eos") else []

    def encoded(batch: Columns, _: BatchInfo) -> Columns:
        texts = as_leaf(key, batch.pop(key))
        if texts.ndim != 1:
            raise core.DataError(f"{key!r} has a list of texts in each row. Put strjoin first.")
        try:
            rows = encode([as_bytes(text).decode() for text in texts])
        except UnicodeError as error:
            raise core.DataError(f"A text in {key!r} is not UTF-8: {error}.") from None
        rows = [first + row + last for row in rows] if first or last else rows
        return batch | {"tokens": _joined(core.Ragged, rows, np.int32)}

    return Step((as_key(key),), ("tokens",), encoded, file_digest=digest)


@built_in
def encode_chat(
    tokenizer: Any, key: str = "messages", *, tools: str | Sequence[Any] = "tools", **options: Any
) -> Step:
    """Replaces each row's chat with `tokens`, and a `loss_mask` that is true in the assistant's turns.

    Both are `Ragged`, and equal what the tokenizer's `apply_chat_template` gives. Most templates have no
    `{% generation %}` block to mark the turns. A turn is then the text that it adds to its prompt, and it
    is an error if the template rewrites what came before.

    Args:
        tokenizer: A Hugging Face tokenizer, or its name, folder or `tokenizer.json`.
        key: The key of the messages: JSON text, or a table's list of objects.
        tools: The key of each row's tools, which is used and removed if the batch has it. Or a list of
            tools for all rows.
        **options: `chat_template`, to replace the tokenizer's, and any variables of the template, such
            as `enable_thinking`.
    """
    tokenizer, digest = _loaded(tokenizer)
    if not getattr(tokenizer, "is_fast", False):
        raise core.ArgumentError(
            "encode_chat needs a fast Hugging Face tokenizer, which tells where each token lies in the "
            f"text, not a {type(tokenizer).__name__}. Use the model's name or folder."
        )
    if not (options.get("chat_template") or tokenizer.chat_template):
        raise core.ArgumentError("The tokenizer has no chat template. Pass one as chat_template=.")
    tokenizer("a")  # This resets its padding, which threads could not do at the same time.
    tools_key = (tools,) if isinstance(tools, str) else ()

    def encoded(batch: Columns, info: BatchInfo) -> Columns:
        def taken(name: str) -> list[Any]:
            spec = info.spec.get(name) if isinstance(info.spec, dict) else None
            return _chats.lists_of(name, batch.pop(name), spec)

        chats, groups = taken(key), collections.defaultdict(list)
        offered: list[Any] = [None if tools_key else tools] * len(chats)
        if tools_key and tools in batch:
            offered = taken(*tools_key)
        for row, chat in enumerate(chats):
            if not (chat and all("role" in message for message in chat)):
                raise core.DataError(
                    f"A chat needs messages that each have a 'role', but one in {key!r} is {chat!r:.200}."
                )
            groups[json.dumps(offered[row], default=str)].append(row)
        tokens, masks = [*chats], [*chats]
        for rows in groups.values():
            found = _chats.encoded(tokenizer, [chats[n] for n in rows], offered[rows[0]], options)
            for row, *pair in zip(rows, *found, strict=True):
                tokens[row], masks[row] = pair
        return batch | {
            "tokens": _joined(specs.Chats, tokens, np.int32),
            "loss_mask": _joined(specs.Chats, masks, np.bool_),
        }

    writes = ("tokens", "loss_mask")
    return Step((as_key(key),), writes, encoded, optional=tools_key, file_digest=digest)


def _loaded(tokenizer: Any) -> tuple[Any, str | None]:
    """Returns a tokenizer, with its digest if it was read from files."""
    if hasattr(tokenizer, "eos_id") or hasattr(tokenizer, "apply_chat_template"):
        return tokenizer, None
    if not isinstance(tokenizer, str | os.PathLike):
        raise core.ArgumentTypeError(
            "The tokenizer must be one of transformers or SentencePiece, or its name or path, not a "
            f"{type(tokenizer).__name__}."
        )
    path = storage.as_path(tokenizer)
    is_file = storage.is_url(path) or os.path.isfile(path) or path.endswith(".model")
    if is_file and not path.endswith(".json"):
        processor = _sentencepiece.load(path)
        return processor, core.digest(processor.serialized_model_proto())
    transformers = core.require("transformers", "A Hugging Face tokenizer")
    try:
        if is_file:
            found = transformers.PreTrainedTokenizerFast(tokenizer_file=path)
        else:
            found = transformers.AutoTokenizer.from_pretrained(path, trust_remote_code=False)
    except Exception as error:  # The tokenizers library raises no narrower kind.
        raise core.NotFoundError(f"Cannot load the tokenizer {path!r}: {error}") from error
    model = found.backend_tokenizer.to_str() if found.is_fast else sorted(found.get_vocab().items())
    return found, core.digest(model, found.chat_template)


def _joined(kind: type[core.Ragged], rows: list[Any], dtype: Any) -> core.Ragged:
    splits = core.splits_of(np.fromiter(map(len, rows), np.int64))
    return kind(np.fromiter(itertools.chain.from_iterable(rows), dtype, splits[-1]), splits)


@built_in
def causal_lm(key: str = "tokens", *, keep: str | Sequence[str] = ()) -> Step:
    """Turns packed rows into a Hugging Face model's int64 `input_ids`, `position_ids` and `labels`.

    The labels are the tokens, or `labels` if those were packed too. They are -100 at each document's
    first token, at padding, in masked rows, and where a `loss_mask` is false. The model shifts them, so
    pack without `shift`. It finds the documents from the positions, but only if it has no `attention_mask`
    and no cache. So other keys are removed, and outside the Trainer you must pass `use_cache=False`.

    Args:
        key: The key of the packed tokens.
        keep: Other keys to pass on, such as the documents' ids.
    """
    kept, packed = as_keys(keep) if keep else (), f"{as_key(key)}_positions"
    optional = (packed, f"{key}_targets", "loss_mask", "labels")

    def inputs(batch: Columns, _: BatchInfo) -> Columns:
        if packed not in batch or f"{key}_targets" in batch:
            raise core.ArgumentError(
                "causal_lm takes the rows of pack(length) without shift=, since the model shifts the "
                f"labels. This batch has {[path for path, _ in nest.flatten(batch)]}."
            )
        labels = batch["labels" if "labels" in batch else key].astype(np.int64)
        labels[batch[packed] == 0] = padding.IGNORED_LABEL  # The positions of padding are 0 too.
        for mask in ("loss_mask", padding.MASK) & batch.keys():
            labels[batch[mask] == 0] = padding.IGNORED_LABEL
        return {
            "input_ids": batch[key].astype(np.int64),
            "position_ids": batch[packed].astype(np.int64),
            "labels": labels,
        } | {name: batch[name] for name in kept}

    return Step((key, *kept), None, inputs, optional=optional)
