"""Finds and loads SentencePiece models, by their paths or by big_vision's names."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.preprocessing import _parse
from feedline.preprocessing._rows import ragged_of
from feedline.preprocessing._step import as_keys, check_call

_LARGEST_MODEL = 256 << 20

_NAMED_MODELS = {
    "c4_en": "gs://t5-data/vocabs/cc_en.32000/sentencepiece.model",
    "cc_all": "gs://t5-data/vocabs/cc_all.32000/sentencepiece.model",
    "gemma": "gs://big_vision/gemma_tokenizer.model",
    "mc4": "gs://t5-data/vocabs/mc4.250000.100extra/sentencepiece.model",
    "mt5": "gs://t5-data/vocabs/mc4.250000.100extra/sentencepiece.model",
    "t5": "gs://t5-data/vocabs/cc_all.32000.100extra/sentencepiece.model",
}

_TOKEN_SETS = {"loc": ("<loc{:04}>", 1024), "seg": ("<seg{:03}>", 128)}

_TOKENIZERS: dict[str, Any] = {
    "gemma": lambda tokensets=(), model="gemma": (model, tokensets),
    "sp": lambda model, tokensets=(): (model, tokensets),
}


def parse_model(text: str) -> tuple[str, Sequence[str]]:
    """Returns the model and the token sets of a call such as `sp("c4_en")`. Any other text is a model."""
    if not isinstance(text, str) or not re.fullmatch(r"(gemma|sp)\(.*\)", text):
        return text, ()
    (call,) = _parse.parse(text)
    check_call(call.name, _TOKENIZERS[call.name], call.arguments, call.keywords)
    model, token_sets = _TOKENIZERS[call.name](*call.arguments, **call.keywords)
    return model, as_keys(token_sets) if token_sets else ()


def load(model: str, token_sets: Sequence[str] = ()) -> Any:
    """Returns the processor of a model, with the pieces of these token sets added."""
    core.require("sentencepiece", "Tokenizing")
    for name in token_sets:
        core.check_choice("A token set", name, [*_TOKEN_SETS])
    path = storage.as_path(model)
    named = os.path.join(os.environ.get("FEEDLINE_TOKENIZERS", ""), f"{path}.model")
    if "FEEDLINE_TOKENIZERS" in os.environ and storage.kind(named):
        path = named
    elif path in _NAMED_MODELS:
        raise core.NotFoundError(
            f"The model {path!r} is not available locally, and feedline does not download it "
            f"automatically. It is at {_NAMED_MODELS[path]}. Pass that URL or a copy as model=, or save "
            f"it as {path}.model in a folder and set $FEEDLINE_TOKENIZERS to that folder."
        )
    try:
        return _processor(storage.read_bytes(path, _LARGEST_MODEL), frozenset(token_sets))
    except RuntimeError as error:
        raise core.DataError(f"{path} is not a SentencePiece model: {error}") from error


@functools.lru_cache(maxsize=1)  # A string often has several steps with the same large model.
def _processor(content: bytes, token_sets: frozenset[str]) -> Any:
    processor = core.require("sentencepiece", "Tokenizing").SentencePieceProcessor()
    processor.LoadFromSerializedProto(content)
    if token_sets:
        try:
            messages = core.require("sentencepiece.sentencepiece_model_pb2", "A token set")
        except ModuleNotFoundError as error:
            raise core.MissingDependencyError(
                "A token set needs protobuf. Install it with: pip install protobuf"
            ) from error
        model = messages.ModelProto.FromString(content)
        for pattern, count in map(_TOKEN_SETS.__getitem__, sorted(token_sets)):
            for text in map(pattern.format, range(count)):
                number = processor.piece_to_id(text)
                piece = model.pieces.add() if number == processor.unk_id() else model.pieces[number]
                piece.piece, piece.score, piece.type = text, 0, piece.USER_DEFINED
        processor.LoadFromSerializedProto(model.SerializeToString())
    return processor


def encoder(
    processor: Any, model: str, bos: bool, eos: bool
) -> Callable[[list[bytes]], core.Ragged]:
    """Returns a function that gives the int32 tokens of texts, with start and end tokens if asked."""
    for wanted, name, number in (
        (eos, "end", processor.eos_id()),
        (bos, "start", processor.bos_id()),
    ):
        if wanted and number < 0:
            raise core.ArgumentError(f"The model {model} has no {name} token.")

    def encode(texts: list[bytes]) -> core.Ragged:
        rows = [processor.encode(text, add_bos=bos, add_eos=eos) for text in texts]
        return ragged_of(rows, np.int32)

    return encode
