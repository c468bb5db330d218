"""Steps on text."""

import dataclasses
import string
from typing import Any, Literal, Unpack

import numpy as np

from feedline import core, hashing
from feedline.core import batches
from feedline.pipeline import BatchInfo
from feedline.preprocessing import _sentencepiece
from feedline.preprocessing._rows import as_bytes, as_leaf, map_rows, map_strings
from feedline.preprocessing._step import (
    Columns,
    KeyOrKeys,
    Keys,
    Step,
    as_key,
    built_in,
    on_leaf,
    on_leaves,
    resolved,
)
from feedline.preprocessing.steps._choices import one_of_each
from feedline.preprocessing.steps._lists import to_length

# The key with which big_vision hashes the ids of examples.
_HASH_KEY = (3714561454027272724, 8800639020734831960)


@built_in
def lower(**keys: Unpack[Keys]) -> Step:
    """Converts the letters A to Z to lower case. Other characters are unchanged.

    Args:
        **keys: `key`, `inkey` and `outkey`. The default key is "text".
    """
    return on_leaf(lambda leaf: map_strings(bytes.lower, leaf), keys, "text", "text")


@built_in
def strfmt(template: str, outkey: str = "text") -> Step:
    """Builds a text for each example from a template. Numbers are formatted as in TensorFlow.

    Args:
        template: A text such as `"a photo of a {label}"`. Each `{key}` is replaced by the example's
            value for that key. Format specifications are not supported.
        outkey: The key to write.
    """
    try:
        pieces = list(string.Formatter().parse(template))
    except (TypeError, ValueError) as error:
        raise core.ArgumentError(f"Cannot read the template {template!r}: {error}.") from None
    if any(field == "" or spec or conversion for _, field, spec, conversion in pieces):
        raise core.ArgumentError(
            f"A template's fields are plain keys, as in {{label}}, with no format or conversion. Found "
            f"{template!r}."
        )
    fields = tuple(field for _, field, _, _ in pieces if field)

    def filled(*values: Any) -> Any:
        # A list of strings gives a list of texts.
        text, remaining = np.array(b"", object), iter(values)
        for literal, field, _, _ in pieces:
            text = np.asarray(text + np.array(literal.encode(), object), object)
            if field:
                text = np.asarray(text + np.asarray(_printed(next(remaining)), object), object)
        return text[()]

    def formatted(batch: Columns, info: BatchInfo) -> Columns:
        leaves = [as_leaf(field, batch[field]) for field in fields]
        ragged = any(isinstance(leaf, core.Ragged) and leaf.dtype.kind == "O" for leaf in leaves)
        return batch | {
            outkey: map_rows(lambda _, *row: filled(*row), info.indices, *leaves, ragged=ragged)
        }

    return Step(fields, (as_key(outkey),), formatted)


def _printed(value: Any, depth: int = 1) -> Any:
    array = np.asarray(value, object if isinstance(value, bytes | str) else None)
    if array.dtype.kind in "OSUT":
        return map_strings(lambda text: text, array)
    if not array.ndim:
        return _printed_float(array) if array.dtype.kind == "f" else b"%d" % array
    separator = b"\n" * (array.ndim - 1) + b" " * (depth if array.ndim > 1 else 1)
    return b"[%b]" % separator.join(_printed(item, depth + 1) for item in array)


def _printed_float(value: core.Array) -> bytes:
    """Formats a float with the lower of two precisions, unless that does not read back as the same number."""
    short, long = (
        b"%.*g" % (digits, value) for digits in ((15, 17) if value.itemsize > 4 else (6, 9))
    )
    return short if value.dtype.type(float(short)) == value else long


@built_in
def coco_captions(outkey: str = "captions") -> Step:
    """Copies the caption texts of the COCO dataset, at `captions/text`, to a top-level key.

    Args:
        outkey: The key to write.
    """
    return on_leaf(lambda captions: captions["text"], {"inkey": "captions", "outkey": outkey})


@built_in
def tokenize(
    max_len: int,
    eos: Literal["none", "yes", "sticky"],
    model: str = "c4_en",
    lower: bool = True,
    sample_if_multi: bool = True,
    pad_value: str | int = "<pad>",
    add_bos: bool = False,
    **keys: Unpack[Keys],
) -> Step:
    """Turns text into int32 tokens with SentencePiece, truncated or padded on the right to a fixed length.

    It needs the `text` extra.

    Args:
        max_len: The number of tokens in the result.
        eos: "none" adds no end token. "yes" adds one, which truncation may remove. "sticky" adds one,
            and keeps it as the last token after truncation.
        model: The path or URL of a SentencePiece model, or `NAME` for the file `NAME.model` in the
            folder `$FEEDLINE_TOKENIZERS`.
        lower: Whether to convert A to Z to lower case first.
        sample_if_multi: Whether to choose one text at random if an example has several, and "" if it
            has none. If false, every text is tokenized.
        pad_value: The padding token, as a piece or as an id.
        add_bos: Whether to begin with the start token.
        **keys: `inkey` or `key` is required. `outkey` is "labels" by default.
    """
    length = core.as_integer("max_len", max_len, 1)
    core.check_choice("eos", eos, ["none", "yes", "sticky"])
    sources, targets = resolved(keys, None, "labels")
    processor = _sentencepiece.load(model)
    encode = _sentencepiece.encoder(processor, model, bool(add_bos), eos != "none")
    pad = (
        processor.piece_to_id(pad_value)
        if isinstance(pad_value, str)
        else core.as_integer("pad_value", pad_value, -(2**31), 2**31 - 1)
    )

    def tokens_of(values: Any) -> Any:
        texts = np.asarray(values, object)
        flat = [as_bytes(text).lower() if lower else as_bytes(text) for text in texts.flat]
        return to_length(encode(flat), length, eos == "sticky", pad).reshape(*texts.shape, length)

    def sampled(leaf: Any, info: BatchInfo) -> Any:
        texts = leaf if isinstance(leaf, core.Ragged) else np.asarray(leaf, object)
        if sample_if_multi and texts.ndim > 1:
            rows = batches.uniform_rows(texts)
            filled = rows.row_lengths() > 0
            texts = batches.spread(rows.values[one_of_each(rows, info)[filled]], filled)
        return texts

    def tokenized(batch: Columns, info: BatchInfo) -> Columns:
        pairs = zip(sources, targets, strict=True)
        return batch | {
            target: batches.map_values(tokens_of, sampled(batch[source], info))
            for source, target in pairs
        }

    digest = core.digest(processor.serialized_model_proto())
    return Step(sources, targets, tokenized, is_random=bool(sample_if_multi), file_digest=digest)


@built_in
def tok(
    model: str,
    length: int | None = None,
    *,
    bos: Literal["no", "yes"] = "no",
    eos: Literal["no", "yes", "sticky"] = "no",
    text: str | None = None,
    key: KeyOrKeys = None,
    inkey: KeyOrKeys = None,
    outkey: KeyOrKeys = None,
) -> Step:
    """Turns one text of each example into int32 tokens with SentencePiece, as PaliGemma does.

    It needs the `text` extra.

    Args:
        model: As in `tokenize`, or a call of `sp` or `gemma`, such as `"sp('my.model')"` or
            `"gemma(tokensets=('loc', 'seg'))"`. The token sets add the pieces `<loc0000>` to
            `<loc1023>` and `<seg000>` to `<seg127>`, and need the package protobuf.
        length: The number of tokens to cut or pad to, with the model's padding token, or -1 if it has
            none. By default each text keeps its length.
        bos: Whether to begin with the start token.
        eos: Whether to add the end token. With "sticky", a text that is cut keeps it.
        text: A text to use for every example, instead of reading one.
        key: The key to read and to overwrite.
        inkey: The key to read, instead of `key`.
        outkey: The key to write, instead of `key`.
    """
    size = core.as_integer("length", length or 0, 0, 2**31 - 1)
    core.check_choice("bos", bos, ["no", "yes"])
    core.check_choice("eos", eos, ["no", "yes", "sticky"])
    processor = _sentencepiece.load(*_sentencepiece.parse_model(model))
    encode = _sentencepiece.encoder(processor, model, bos == "yes", eos != "no")

    def tokens_of(name: str, leaf: Any) -> Any:
        if (texts := as_leaf(name, leaf)).ndim != 1:
            raise core.DataError(
                f"{name!r} has a list in each row, and tok takes one text. Put choice or strjoin first."
            )
        rows = encode([*map(as_bytes, texts)])
        return to_length(rows, size, eos == "sticky", processor.pad_id()) if size else rows

    if text is None:
        step = on_leaves(tokens_of, {"inkey": inkey or key, "outkey": outkey or key})  # type: ignore[typeddict-item]
    elif inkey is None:
        tokens, target = tokens_of("text", [text])[0], as_key(outkey or key)

        def filled(batch: Columns, info: BatchInfo) -> Columns:
            return batch | {target: np.tile(tokens, (len(info.indices), 1))}

        step = Step((), (target,), filled)
    else:
        raise core.ArgumentError("Give either text or inkey, not both.")
    return dataclasses.replace(step, file_digest=core.digest(processor.serialized_model_proto()))


@built_in
def strjoin(glue: str, **keys: Unpack[Keys]) -> Step:
    """Joins all the strings of each example into one.

    Args:
        glue: What to put between them.
        **keys: `key`, or `inkey` and `outkey`.
    """
    between = as_bytes(glue)

    def joined(key: str, leaf: Any) -> Any:
        rows = (np.asarray(batches.values_of(row), object).flat for row in as_leaf(key, leaf))
        return core.object_array([between.join(map(as_bytes, row)) for row in rows])

    return on_leaves(joined, keys, None, None)


@built_in
def strong_hash(**keys: Unpack[Keys]) -> Step:
    """Hashes each string to an int64 that is not negative, as big_vision does to number its examples.

    Args:
        **keys: `key`, `inkey` and `outkey`. The default key is "tfds_id".
    """
    return on_leaf(
        lambda leaf: hashing.to_hash_bucket_strong(leaf, 2**63 - 1, _HASH_KEY),
        keys,
        "tfds_id",
        "tfds_id",
    )
