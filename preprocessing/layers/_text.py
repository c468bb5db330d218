"""Keras's TextVectorization."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline import core, pipeline
from feedline.core import batches
from feedline.hashing import encoding as encodings
from feedline.hashing import tables
from feedline.preprocessing import _native
from feedline.preprocessing.layers._counts import TokenCounts
from feedline.preprocessing.layers._lookup import Lookup

_STANDARDS = [None, "lower", "strip_punctuation", "lower_and_strip_punctuation"]
_SPLITS = [None, "whitespace", "character"]  # As `Split` in text.h.
_WIDEST_NGRAM = 1024

# The arguments of a lookup that Keras fixes for text.
_FIXED = {
    "num_oov_indices": 1,
    "mask_token": "",
    "oov_token": "[UNK]",
    "invert": False,
    "salt": None,
}


@dataclasses.dataclass(frozen=True)
class _Tokenizer:
    """Turns each text into a Ragged row of tokens. If `split` is None, the values are already tokens."""

    standardize: Any
    split: Any
    widths: tuple[int, ...] | None
    encoding: str

    def __call__(self, values: Any) -> Any:
        return self.tokens(values)[0]

    def tokens(self, values: Any) -> tuple[Any, tuple[int, ...] | None]:
        """Returns the tokens and the shape of the texts, which is None if `split` is None."""
        texts = tables.as_strings(values)
        if callable(self.standardize):
            texts = tables.as_strings(self.standardize(self._decoded(texts)))
        if self.split is None:
            return self._unsplit(texts), None
        shape = () if isinstance(texts, bytes) else texts.shape
        if not isinstance(texts, bytes | core.Strings) or shape[1:][-1:] not in ((), (1,)):
            raise core.ArgumentError(
                f"Texts that are to be split must have the shape [rows] or [rows, 1], not {shape}."
            )
        flat = core.Strings.of([texts]) if isinstance(texts, bytes) else texts.reshape(-1)
        if callable(self.split) and len(flat):
            standard = self._decoded(self._cut(flat, None).values)
            rows = tables.as_strings(self.split(standard))
            if getattr(rows, "ndim", 0) != 2 or len(rows) != len(flat):
                raise core.ArgumentError("split must return a list of tokens for each text.")
            rows = batches.uniform_rows(rows)
        else:
            rows = self._cut(flat, None if callable(self.split) else self.split)
        return self._ngrams(rows), shape[:-1] if len(shape) > 1 else shape

    def _unsplit(self, texts: Any) -> Any:
        """Standardizes each value, and takes n-grams along the last axis."""
        if isinstance(texts, core.Sparse) or (isinstance(texts, bytes) and self.widths is not None):
            raise core.ArgumentError(
                "The tokens must be dense or ragged, not sparse. For n-grams, give a list, not one string."
            )
        if isinstance(texts, bytes):
            return self._cut(core.Strings.of([texts]), None).values[0]
        if isinstance(texts, core.Ragged) and texts.ndim > 2:
            return core.Ragged.unchecked(self._unsplit(texts.values), texts.row_splits)
        if isinstance(texts, core.Ragged):
            standard = self._cut(texts.values, None).values
            return self._ngrams(core.Ragged.unchecked(standard, texts.row_splits))
        *leading, width = texts.shape
        standard = self._cut(texts, None).values.reshape(math.prod(leading), width)
        if self.widths is not None:
            width = sum(max(width - each + 1, 0) for each in self.widths)
        return self._ngrams(batches.uniform_rows(standard)).values.reshape(*leading, width)

    def _cut(self, texts: core.Strings, split: str | None) -> core.Ragged:
        standard = self.standardize if isinstance(self.standardize, str) else ""
        steps = "lower" in standard, "strip" in standard, _SPLITS.index(split)
        return _rows(*_native.tokenize(texts.data, texts.offsets, *steps))

    def _ngrams(self, rows: core.Ragged) -> core.Ragged:
        if self.widths is None:
            return rows
        widths: Any = np.array(self.widths, np.int64)
        return _rows(
            *_native.ngrams(rows.values.data, rows.values.offsets, rows.row_splits, widths)
        )

    def _decoded(self, texts: Any) -> core.Array:
        if not isinstance(texts, bytes | core.Strings):
            raise core.ArgumentError("A function for standardize takes only dense texts.")
        objects = np.array(texts, object)
        try:
            decoded = [text.decode(self.encoding) for text in objects.flat]
        except UnicodeDecodeError as error:
            raise core.DataError(
                f"The text {error.object!r:.60} is not valid {self.encoding}. Pass the right encoding=."
            ) from None
        return np.array(decoded, str).reshape(objects.shape)


def _rows(data: core.Array, offsets: core.Array, splits: core.Array) -> core.Ragged:
    return core.Ragged.unchecked(core.Strings.unchecked(data, offsets), splits)


class TextVectorization(Lookup):
    """Turns texts into token indices or vectors, exactly as `keras.layers.TextVectorization` does.

    Args:
        max_tokens: The maximum number of indices, including those for padding and for unknown tokens.
            None means no limit.
        standardize: "lower", "strip_punctuation", "lower_and_strip_punctuation" or None. These change
            only ASCII characters. It may also be a function from a NumPy array of `str` to strings of
            the same shape.
        split: "whitespace", "character", or None if the values are already tokens. It may also be a
            function from a flat NumPy array of `str` to a list of tokens for each text.
        ngrams: A number `n` for all n-grams of 1 to `n` tokens, or a tuple of the lengths to use.
        output_mode: "int" for a row of indices, with 0 for padding and 1 for an unknown token.
            Otherwise "one_hot", "multi_hot", "count" or "tf_idf", as for `StringLookup`.
        output_sequence_length: For "int", the length to which each row is truncated or padded. If None,
            rows are padded to the longest in the batch.
        pad_to_max_tokens: Whether vectors have the length `max_tokens`, instead of the vocabulary's
            size.
        vocabulary: The tokens, or the path of a text file with one token on each line. If None, call
            `adapt`.
        idf_weights: For "tf_idf", the weight of each token in `vocabulary`.
        sparse: Whether vectors are returned as a SciPy sparse array.
        ragged: For "int", whether the rows are returned as a `Ragged`, without padding.
        encoding: As for `StringLookup`. Your own functions get texts that were decoded with it.
        name: The layer's name, which is stored in its config.
        min_count: How often a token must occur for `adapt` to keep it. Keras has no such argument.
        **kwargs: Arguments that matter only inside a Keras model, such as `trainable`. They are
            ignored.

    Examples:
        >>> layer = TextVectorization(output_sequence_length=4)
        >>> layer.adapt(["The cat sat.", "The dog!"])
        >>> layer(["the DOG ran"]).tolist()
        [[2, 4, 1, 0]]
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        standardize: str | Callable[[Any], Any] | None = "lower_and_strip_punctuation",
        split: str | Callable[[Any], Any] | None = "whitespace",
        ngrams: int | Sequence[int] | None = None,
        output_mode: str = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        vocabulary: Any = None,
        idf_weights: Any = None,
        sparse: bool = False,
        ragged: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
        *,
        min_count: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(locals() | _FIXED)
        if not callable(standardize):
            core.check_choice("standardize", standardize, _STANDARDS)
        if not callable(split):
            core.check_choice("split", split, _SPLITS)
        if self.output_mode != "int" and (ragged or output_sequence_length is not None):
            raise core.ArgumentError("ragged and output_sequence_length need output_mode='int'.")
        if output_sequence_length is not None:
            output_sequence_length = core.as_integer(
                "output_sequence_length", output_sequence_length, 0
            )
        self.standardize, self.split, self.ragged = standardize, split, bool(ragged)
        widths = _widths(ngrams)
        self.ngrams = widths if isinstance(ngrams, list | tuple | None) else len(widths or ())
        self._has_flat_rows = split is None
        self.output_sequence_length = output_sequence_length
        self._tokenizer = _Tokenizer(standardize, split, widths, self.encoding)

    def __call__(self, texts: Any) -> Any:
        """Returns the indices or vectors of one text, or of texts of shape `[rows]` or `[rows, 1]`."""
        result = self.as_leaf(texts)
        return encodings.to_scipy(result) if self.sparse else result

    def as_leaf(self, texts: Any) -> Any:
        """Does the same as calling the layer, but returns a sparse result as a `core.Sparse`, for a batch."""
        tokens, shape = self._tokenizer.tokens(texts)
        result = super().as_leaf(tokens.values if shape == () else tokens)
        if self.output_mode == "int":
            result = _fitted(result, self.output_sequence_length, padded=not self.ragged)
        if shape is not None and len(shape) > 1 and isinstance(result, np.ndarray):
            return result.reshape(*shape, result.shape[-1])
        return result

    def adapt(  # type: ignore[override]
        self, data: Any, batch_size: int | None = None, steps: int | None = None, **options: Any
    ) -> None:
        """Learns the vocabulary from texts.

        Args:
            data: Texts in any container, a Source, a Loader, or any other iterable of batches.
            batch_size: The number of rows to read at a time from a Source.
            steps: The maximum number of batches to take from a Loader or an iterable.
            **options: `key`, `version` and the options of the scan, as for `StringLookup.adapt`.
        """
        super().adapt(data, steps, batch_size=batch_size, **options)

    def _new_accumulator(self) -> TokenCounts:
        own = [pipeline.versioned(f, None) for f in (self.standardize, self.split) if callable(f)]
        return TokenCounts(False, self.output_mode == "tf_idf", self._tokenizer, own)


def _widths(ngrams: Any) -> tuple[int, ...] | None:
    if ngrams is None:
        return None
    if not isinstance(ngrams, list | tuple):
        return tuple(range(1, core.as_integer("ngrams", ngrams, 1, _WIDEST_NGRAM) + 1))
    return tuple(core.as_integer("Each of ngrams", width, 1, _WIDEST_NGRAM) for width in ngrams)


def _fitted(indices: Any, length: int | None, padded: bool) -> Any:
    """Cuts the last axis to `length`, and pads it with 0 to that or to the longest row."""
    if isinstance(indices, core.Ragged) and indices.ndim > 2:
        indices = core.Ragged.unchecked(_fitted(indices.values, length, padded), indices.row_splits)
    elif isinstance(indices, core.Ragged) and length is not None:
        lengths = np.minimum(indices.row_lengths(), length)
        if (splits := core.splits_of(lengths))[-1] < len(indices.values):
            kept = core.places_of(indices.row_splits[:-1], lengths, splits)
            indices = core.Ragged.unchecked(indices.values[kept], splits)
    if isinstance(indices, core.Ragged):
        if not padded:
            return indices
        indices = indices.to_dense()
    if length is None or not indices.ndim:
        return indices
    missing = max(length - indices.shape[-1], 0) if padded else 0
    cut = indices[..., :length]
    return np.pad(cut, [(0, 0)] * (cut.ndim - 1) + [(0, missing)]) if missing else cut
