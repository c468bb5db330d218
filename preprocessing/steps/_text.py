"""Steps on text."""

import os
import string
from typing import Any, Literal, Unpack

import numpy as np

from feedline import core, storage
from feedline.core import batches
from feedline.pipeline import BatchInfo
from feedline.preprocessing._rows import as_bytes, as_leaf, map_rows, map_strings
from feedline.preprocessing._step import Columns, Keys, Step, as_key, built_in, on_leaf, resolved
from feedline.preprocessing.steps._choices import one_of_each

_LARGEST_MODEL = 256 << 20

# The vocabularies that big_vision refers to by name, in the bucket gs://t5-data/vocabs.
_NAMED_MODELS = {
    "c4_en": "cc_en.32000",
    "cc_all": "cc_all.32000",
    "mc4": "mc4.250000.100extra",
    "mt5": "mc4.250000.100extra",
    "t5": "cc_all.32000.100extra",
}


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
    processor = _processor(model)
    for wanted, name, number in (
        (eos != "none", "end", processor.eos_id()),
        (add_bos, "start", processor.bos_id()),
    ):
        if wanted and number < 0:
            raise core.ArgumentError(f"The model {model} has no {name} token.")
    pad = (
        processor.piece_to_id(pad_value)
        if isinstance(pad_value, str)
        else core.as_integer("pad_value", pad_value, -(2**31), 2**31 - 1)
    )

    def tokens_of(values: Any) -> Any:
        texts = np.asarray(values, object)
        flat = [as_bytes(text).lower() if lower else as_bytes(text) for text in texts.flat]
        tokens = np.full((len(flat), length), pad, np.int32)
        for row, text in zip(tokens, flat, strict=True):
            ids = processor.encode(text, add_bos=bool(add_bos), add_eos=eos != "none")
            row[: len(ids)] = ids[:length]
            if eos == "sticky" and len(ids) > length:
                row[-1] = ids[-1]
        return tokens.reshape(*texts.shape, length)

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


def _processor(model: str) -> Any:
    sentencepiece = core.require("sentencepiece", "tokenize")
    path = storage.as_path(model)
    named = os.path.join(os.environ.get("FEEDLINE_TOKENIZERS", ""), f"{path}.model")
    if "FEEDLINE_TOKENIZERS" in os.environ and storage.kind(named):
        path = named
    elif path in _NAMED_MODELS:
        raise core.NotFoundError(
            f"The model {path!r} is not available locally, and feedline does not download it "
            f"automatically. It is at gs://t5-data/vocabs/{_NAMED_MODELS[path]}/sentencepiece.model. "
            f"Pass that URL or a copy as model=, or save it as {path}.model in a folder and set "
            "$FEEDLINE_TOKENIZERS to that folder."
        )
    content = storage.read_bytes(path, _LARGEST_MODEL)
    try:
        processor = sentencepiece.SentencePieceProcessor()
        processor.LoadFromSerializedProto(content)
    except RuntimeError as error:
        raise core.DataError(f"{path} is not a SentencePiece model: {error}") from error
    return processor
