"""Reads and writes Keras's layer configs, for the layers here and in `preprocessing`."""

import inspect
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from feedline import core

__all__ = ["Configured", "plain"]

# These entries describe a layer's place in a Keras model, and are ignored.
_KERAS_ONLY = (
    "trainable",
    "batch_input_shape",
    "batch_shape",
    "input_shape",
    "dynamic",
    "autocast",
)


class Configured:
    """The base of layers that store each constructor argument in an attribute of the same name."""

    name: str | None

    # Further arguments that Keras's layer takes or saves, and that this one accepts too.
    _also_takes: ClassVar[tuple[str, ...]] = ()

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments, including what `adapt` learnt, as a dict that Keras's layer takes too."""
        names = [name for name in self._arguments() if name != "threads"]
        config = {name: getattr(self, name) for name in names}
        config |= {k: v.tolist() for k, v in config.items() if isinstance(v, np.ndarray)}
        return config | {"dtype": config["dtype"].name} if "dtype" in config else config

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Makes a layer from its config.

        Args:
            config: What `get_config()` returned, here or in Keras 2 or 3, or the layer's entry in the
                JSON of a saved Keras model.
        """
        if not isinstance(config, Mapping):
            raise core.ArgumentTypeError(f"A config must be a dict, not {config!r}.")
        if "class_name" in config:
            if config["class_name"].rpartition(">")[2] != cls.__name__:
                raise core.ArgumentError(
                    f"The config describes a {config['class_name']}, not a {cls.__name__}."
                )
            config = config["config"]
        return cls._of_config({k: plain(v, k) for k, v in config.items() if k not in _KERAS_ONLY})

    @classmethod
    def _of_config(cls, arguments: dict[str, Any]) -> Self:
        """Makes the layer. Subclasses override this to handle saved entries that are not arguments."""
        cls._check_keywords(arguments)
        for key, parameter in cls._arguments().items():
            if parameter.default is parameter.empty and key not in arguments:
                raise core.ArgumentError(f"The config has no {key}: {arguments}.")
        return cls(**arguments)

    @classmethod
    def _arguments(cls) -> dict[str, inspect.Parameter]:
        every = inspect.signature(cls).parameters
        return {name: each for name, each in every.items() if each.kind != each.VAR_KEYWORD}

    @classmethod
    def _check_keywords(cls, keywords: Iterable[str]) -> None:
        """Refuses a keyword that neither this layer nor Keras's takes, with a ValueError as Keras does."""
        known = cls._arguments()
        if unknown := sorted({*keywords} - {*known, *_KERAS_ONLY, *cls._also_takes}):
            hint = core.did_you_mean(unknown[0], known)
            raise core.ArgumentError(f"{cls.__name__} has no {unknown[0]!r}. {hint}")

    def __repr__(self) -> str:
        config = self.get_config().items()
        listed = (f"{key}={_shown(value)}" for key, value in config if value is not None)
        return f"{type(self).__name__}({', '.join(listed)})"


def _shown(value: Any) -> str:
    return reprlib.repr(value) if isinstance(value, list) else repr(value)


def plain(value: Any, key: str) -> Any:
    """Unwraps the tuples, bytes, NumPy values and dtypes in Keras's JSON. Other objects are an error."""
    if isinstance(value, list):
        return [plain(item, key) if isinstance(item, dict) else item for item in value]
    if not isinstance(value, Mapping):
        return value
    kind, content = value.get("class_name", ""), value.get("config", {})
    if kind.endswith("Policy"):
        return content["name"].removeprefix("mixed_").replace("bfloat16", "float32")
    if kind == "__bytes__":
        return content["value"].encode()
    if kind in ("__tuple__", "__numpy__", "__tensor__"):
        inner = value.get("items", content)
        return plain(inner["value"] if isinstance(inner, Mapping) else inner, key)
    what = f"the function {content!r}" if kind == "function" else f"a {kind.strip('_') or 'dict'}"
    raise core.ArgumentError(
        f"{key} is {what}, which is not supported: no code is loaded from a config. Give a "
        "named function to load_layer or FeatureSpace.load in custom_objects=."
    )
