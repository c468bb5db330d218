"""Keras's StringLookup and IntegerLookup, and the base that TextVectorization shares."""

import types
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from feedline import core, storage
from feedline.core import batches
from feedline.hashing import encoding as encodings
from feedline.hashing import tables
from feedline.preprocessing.layers import _vocabularies
from feedline.preprocessing.layers._archive import Place
from feedline.preprocessing.layers._columns import flat_values
from feedline.preprocessing.layers._counts import TokenCounts
from feedline.preprocessing.layers._layer import Adaptable, check_mode, encoded
from feedline.preprocessing.layers._vocabularies import as_stored, as_text

_MODES = ["int", "one_hot", "multi_hot", "count", "tf_idf"]
_MOST_OOV_INDICES = 1 << 24
_INT64 = -(2**63), 2**63 - 1


class Lookup(Adaptable):
    """A vocabulary. The indices are the mask (in "int" mode), the OOV slots, then the tokens.

    Args:
        arguments: Those of a subclass's constructor, by name, as `StringLookup` describes them.
    """

    _integers: ClassVar[bool] = False
    _also_takes = ("dtype", "encoding", "has_input_vocabulary", "oov_method", "vocabulary_size")
    oov_method = "farmhash"

    def __init__(self, arguments: dict[str, Any]) -> None:
        given = types.SimpleNamespace(**arguments)
        self._check_keywords(given.kwargs)
        self.output_mode = mode = check_mode(given.output_mode, _MODES, given.sparse)
        slots = core.as_integer("num_oov_indices", given.num_oov_indices, 0, _MOST_OOV_INDICES)
        self.mask_token = self._checked_token("mask_token", given.mask_token)
        self.oov_token = self._checked_token("oov_token", given.oov_token)
        masks = [self.mask_token] if self.mask_token is not None and mode == "int" else []
        self.num_oov_indices, self._specials = slots, masks + [self.oov_token] * slots
        self.max_tokens: int | None = None
        if given.max_tokens is not None:
            least = max(len(self._specials), 2)
            self.max_tokens = core.as_integer("max_tokens", given.max_tokens, least)
        elif given.pad_to_max_tokens:
            raise core.ArgumentError("pad_to_max_tokens=True needs max_tokens.")
        if given.invert and mode != "int":
            raise core.ArgumentError(f"invert=True needs output_mode='int', not {mode!r}.")
        if self.oov_token is None and (given.invert or mode == "tf_idf"):
            raise core.ArgumentError("invert=True and output_mode='tf_idf' need an oov_token.")
        self.encoding: str = (arguments | given.kwargs).get("encoding") or "utf-8"
        storage.as_encoding(self.encoding)
        self.min_count = core.as_integer("min_count", given.min_count, 1)
        self.invert, self.sparse = bool(given.invert), bool(given.sparse)
        self.pad_to_max_tokens = bool(given.pad_to_max_tokens)
        self.salt, self.name = tables.check_salt(given.salt), given.name
        self.idf_weights: core.Array | None = None
        self._table: tables.Lookup | None = None
        self._plain = mode == "int" and slots > 0 and not self.invert
        self._saved_size = given.kwargs.get("vocabulary_size")
        if given.vocabulary is not None:
            self.set_vocabulary(given.vocabulary, given.idf_weights)
            self.is_fixed = True
        elif given.idf_weights is not None:
            raise core.ArgumentError("idf_weights needs a vocabulary.")

    def __call__(self, values: Any) -> Any:
        """Returns each value's index, or vectors. With `invert=True`, returns each index's token."""
        if self._plain and self._table is not None:
            return self._table(values)
        result = self.as_leaf(values)
        return encodings.to_scipy(result) if self.sparse else result

    def as_leaf(self, values: Any) -> Any:
        """Does the same as calling the layer, but returns a sparse result as a `core.Sparse`, for a batch."""
        if self._table is None:
            raise self._not_adapted("a vocabulary")
        if self.invert:
            return batches.map_values(self._tokens_at, tables.as_integers(values))
        indices = self._table(values)
        if not self.num_oov_indices and flat_values(indices).min(initial=0) < 0:
            raise self._unknown_error(values, indices)
        if self.output_mode == "int":
            return indices
        if self.mask_token is not None:
            indices = batches.map_values(lambda flat: flat - 1, indices)
        depth = (self.pad_to_max_tokens and self.max_tokens) or self.vocabulary_size()
        if self.idf_weights is None:
            return encoded(indices, self.output_mode, depth, np.int64, self.sparse)
        counts = encoded(indices, "count", depth, np.float32, self.sparse)
        weights = self.idf_weights
        if isinstance(counts, core.Sparse):
            counts.values *= weights[counts.indices[:, -1]]
        else:
            flat_values(counts).reshape(-1, depth)[:, : len(weights)] *= weights
        return counts

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[Any]:
        """Returns the tokens, in the order of their indices.

        Args:
            include_special_tokens: Whether the list begins with the mask token and the OOV tokens.
        """
        tokens = [] if self._table is None else self._table.tokens.tolist()
        specials = self._specials if include_special_tokens else []
        return [as_text(token, self.encoding) for token in specials + tokens]

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments, including what `adapt` learnt. Keras takes all but a `min_count` above 1."""
        return {k: v for k, v in super().get_config().items() if k != "min_count" or v > 1}

    def vocabulary_size(self) -> int:
        """Returns the number of indices, including those for the mask and for unknown values."""
        return len(self._specials) + (0 if self._table is None else len(self._table.tokens))

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """Sets the vocabulary, instead of learning it with `adapt`.

        Args:
            vocabulary: The tokens in any flat container, or the path of a text file with one token on
                each line. A container may begin with the special tokens, as `get_vocabulary` returns
                them.
            idf_weights: The weight of each token. Give them if, and only if, `output_mode` is "tf_idf".
        """
        is_file = _vocabularies.is_path(vocabulary)
        tokens = _vocabularies.as_tokens(vocabulary, self._integers, self.encoding)
        begins = tokens[: len(self._specials)].tolist() == [*map(as_stored, self._specials)]
        skipped = len(self._specials) if begins and not is_file else 0
        tokens = tokens[skipped:]
        if not skipped + len(tokens):
            raise core.ArgumentError("The vocabulary is empty.")
        weights = self._checked_weights(idf_weights, skipped + len(tokens))
        if weights is not None and not skipped and self._specials:
            weights = np.pad(weights, (len(self._specials), 0), constant_values=weights.mean())
        if not is_file:
            self._refuse_specials(tokens)
        self._set(tokens, weights)
        if is_file:
            self.encoding = "utf-8"  # As its tokens now are.

    @property
    def vocabulary(self) -> list[Any] | None:
        """The tokens in the form that the `vocabulary` argument takes, or None before `adapt`."""
        if self._table is None:
            return None
        specials = [] if self.oov_token is None else self._specials
        return [*map(as_text, specials + self._table.tokens.tolist())]

    @property
    def is_ready(self) -> bool:
        """Whether the layer has a vocabulary, so that it can be called."""
        return self._table is not None

    def _new_accumulator(self) -> TokenCounts:
        return TokenCounts(self._integers, self.output_mode == "tf_idf")

    def _fit(self, accumulator: TokenCounts) -> None:
        reserved = [as_stored(t) for t in (self.mask_token, self.oov_token) if t is not None]
        most = self.max_tokens and self.max_tokens - len(self._specials)
        tokens, documents = accumulator.ranked(most, self.min_count, reserved)
        weights = None
        if self.output_mode == "tf_idf":
            weights = np.log(1 + accumulator.documents / (1 + documents)).astype(np.float32)
            mean = weights.mean(dtype=np.float64) if len(weights) else 0
            weights = np.pad(weights, (len(self._specials), 0), constant_values=mean)
        self._set(tokens, weights)

    def _restore(self, saved: Place) -> None:
        specials, size = len(self._specials), self._saved_size
        text = saved.vocabulary()
        tokens = _vocabularies.of_saved(text, size, specials, self._integers, self.encoding)
        size = specials + len(tokens)
        weights = saved.variable("idf_weights")[:size] if self.output_mode == "tf_idf" else None
        self._set(tokens, self._checked_weights(weights, size))

    def _set(self, tokens: Any, weights: core.Array | None) -> None:
        size = len(self._specials) + len(tokens)
        if self.max_tokens is not None and size > self.max_tokens:
            raise core.ArgumentError(
                f"The vocabulary has {size:,} tokens, including the special ones, but max_tokens is "
                f"{self.max_tokens:,}."
            )
        self._table = tables.Lookup(
            tokens,
            self.num_oov_indices,
            as_stored(self.mask_token),
            self.salt,
            by_remainder=self.oov_method == "floormod",
        )
        self.idf_weights = None if weights is None else weights.astype(np.float32)
        if self.invert:
            every = [*map(as_stored, [*self._specials, *tokens.tolist(), self.oov_token])]
            self._by_index = np.array(every, np.int64 if self._integers else object)

    def _tokens_at(self, indices: core.Array) -> Any:
        last = len(self._by_index) - 1
        return self._by_index[np.where((indices >= 0) & (indices < last), indices, last)]

    def _checked_token(self, name: str, token: Any) -> Any:
        if token is None:
            return None
        if self._integers:
            return core.as_integer(name, token, *_INT64)
        if not isinstance(token, str | bytes):
            raise core.ArgumentTypeError(f"{name} must be a string or None, not {token!r}.")
        return as_text(token)

    def _checked_weights(self, weights: Any, size: int) -> core.Array | None:
        if (weights is None) == (self.output_mode == "tf_idf"):
            raise core.ArgumentError(
                "Pass idf_weights with a vocabulary if output_mode is 'tf_idf', and only then. "
                f"output_mode is {self.output_mode!r}."
            )
        if weights is None:
            return None
        array = np.asarray(weights)
        if array.shape != (size,) or array.dtype.kind not in "iuf":
            raise core.ArgumentError(
                f"idf_weights needs a number for each of the {size:,} tokens. It is {array.dtype} "
                f"of shape {array.shape}."
            )
        return array

    def _refuse_specials(self, tokens: Any) -> None:
        reserved = [self.mask_token, self.oov_token if self.invert else None]
        for token in (each for each in reserved if each is not None):
            alone = _vocabularies.as_tokens([token], self._integers)
            if (places := np.flatnonzero(tables.Lookup(alone, 0)(tokens) == 0)).size:
                raise core.ArgumentError(
                    f"The special token {token!r} is at position {places[0]} among the ordinary tokens. "
                    "Leave the special tokens out of the vocabulary, or begin it with "
                    f"{self._specials[:9]}."
                )

    def _unknown_error(self, values: Any, indices: Any) -> core.DataError:
        plain = tables.as_integers(values) if self._integers else tables.as_strings(values)
        every = np.array([plain], object) if isinstance(plain, bytes) else flat_values(plain)
        unknown = [*map(as_text, every[flat_values(indices) < 0][:5].tolist())]
        return core.DataError(
            f"These values are not in the vocabulary, and num_oov_indices is 0: {unknown}."
        )


class StringLookup(Lookup):
    """Maps strings to indices, exactly as `keras.layers.StringLookup` does.

    The mask token comes first, if there is one and `output_mode` is "int". The indices for unknown
    (out-of-vocabulary, or OOV) values follow, and then the vocabulary.

    Args:
        max_tokens: The maximum number of indices, including those for the mask and for unknown values.
            None means no limit.
        num_oov_indices: The number of indices that unknown values are hashed into. With 0, an unknown
            value is an error.
        mask_token: A value that maps to index 0, and adds nothing to a vector.
        oov_token: The token that represents unknown values in `get_vocabulary` and with `invert`.
        vocabulary: The tokens, or the path of a text file with one token on each line. If None, call
            `adapt`.
        idf_weights: For "tf_idf", the weight of each token in `vocabulary`.
        invert: Whether to map indices to tokens instead. The tokens are returned as `bytes`.
        output_mode: "int" for indices, "one_hot" for one vector for each value, or "multi_hot", "count"
            or "tf_idf" for one vector for each row.
        pad_to_max_tokens: Whether vectors have the length `max_tokens`, instead of the vocabulary's
            size.
        sparse: Whether vectors are returned as a SciPy sparse array.
        encoding: The encoding of a vocabulary file, whose tokens are then held as UTF-8. Otherwise, the
            encoding with which `get_vocabulary` decodes the tokens.
        name: The layer's name, which is stored in its config.
        salt: One or two integers. If given, unknown values are hashed with SipHash and this key,
            instead of FarmHash.
        min_count: How often a token must occur for `adapt` to keep it. Keras has no such argument.
        **kwargs: Arguments that matter only inside a Keras model, such as `trainable`. They are
            ignored.

    Examples:
        >>> layer = StringLookup()
        >>> layer.adapt(["b", "a", "b", "c"])
        >>> layer.get_vocabulary(), layer(["a", "b", "z"]).tolist()
        (['[UNK]', 'b', 'c', 'a'], [3, 1, 0])
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: str | bytes | None = None,
        oov_token: str | bytes | None = "[UNK]",
        vocabulary: Any = None,
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        pad_to_max_tokens: bool = False,
        sparse: bool = False,
        encoding: str | None = "utf-8",
        name: str | None = None,
        salt: int | Sequence[int] | None = None,
        *,
        min_count: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(locals())


class IntegerLookup(Lookup):
    """Maps integers to indices, exactly as `keras.layers.IntegerLookup` does.

    The mask token comes first, if there is one and `output_mode` is "int". The indices for unknown
    (out-of-vocabulary, or OOV) values follow, and then the vocabulary.

    Args:
        max_tokens: The maximum number of indices, including those for the mask and for unknown values.
            None means no limit.
        num_oov_indices: The number of indices for unknown values. With 0, an unknown value is an error.
        mask_token: A value that maps to index 0, and adds nothing to a vector.
        oov_token: The token that represents unknown values in `get_vocabulary` and with `invert`.
        vocabulary: The tokens, or the path of a text file with one token on each line. If None, call
            `adapt`.
        vocabulary_dtype: Only "int64" is supported.
        idf_weights: For "tf_idf", the weight of each token in `vocabulary`.
        invert: Whether to map indices to tokens instead.
        output_mode: "int" for indices, "one_hot" for one vector for each value, or "multi_hot", "count"
            or "tf_idf" for one vector for each row.
        sparse: Whether vectors are returned as a SciPy sparse array.
        pad_to_max_tokens: Whether vectors have the length `max_tokens`, instead of the vocabulary's
            size.
        oov_method: How an unknown value is assigned to one of several indices. "floormod" uses its
            remainder, and "farmhash" the hash of its decimal text.
        salt: For "farmhash" only, one or two integers. If given, SipHash with this key replaces
            FarmHash.
        name: The layer's name, which is stored in its config.
        min_count: How often a token must occur for `adapt` to keep it. Keras has no such argument.
        **kwargs: Arguments that matter only inside a Keras model, such as `trainable`. They are
            ignored.

    Examples:
        >>> IntegerLookup(vocabulary=[12, 36, 1138])([36, 7, 1138]).tolist()
        [2, 0, 3]
    """

    _integers = True

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: int | None = None,
        oov_token: int | None = -1,
        vocabulary: Any = None,
        vocabulary_dtype: str = "int64",
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        sparse: bool = False,
        pad_to_max_tokens: bool = False,
        oov_method: str = "floormod",
        salt: int | Sequence[int] | None = None,
        name: str | None = None,
        *,
        min_count: int = 1,
        **kwargs: Any,
    ) -> None:
        core.check_choice("vocabulary_dtype", vocabulary_dtype, ["int64"])
        core.check_choice("oov_method", oov_method, ["floormod", "farmhash"])
        if salt is not None and oov_method != "farmhash":
            raise core.ArgumentError("A salt needs oov_method='farmhash'.")
        self.vocabulary_dtype, self.oov_method = vocabulary_dtype, oov_method
        super().__init__(locals())
