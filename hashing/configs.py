"""Keras's configs, for the layers here and in `preprocessing`."""

import inspect
import reprlib
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from feedline import core

__all__ = ["Configured", "plain"]

# What a saved config says of a layer's place in a model, which means nothing here.
_KERAS_ONLY = (
    "trainable",
    "batch_input_shape",
    "batch_shape",
    "input_shape",
    "dynamic",
    "autocast",
)


class Configured:
    """A layer that has an attribute for each of its arguments."""

    name: str | None

    # What Keras's layer takes or saves besides.
    _also_takes: ClassVar[tuple[str, ...]] = ()

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments, in the form that Keras's layer takes too."""
        names = [name for name in self._arguments() if name != "threads"]
        config = {name: getattr(self, name) for name in names}
        return config | {"dtype": config["dtype"].name} if "dtype" in config else config

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Returns the layer of a `get_config()`, or of its entry in a saved Keras model's JSON."""
        if not isinstance(config, Mapping):
            raise core.ArgumentTypeError(f"A config is a dict, not {config!r}.")
        if "class_name" in config:
            if config["class_name"].rpartition(">")[2] != cls.__name__:
                raise core.ArgumentError(
                    f"The config is of a {config['class_name']}, not a {cls.__name__}."
                )
            config = config["config"]
        return cls._of_config({k: plain(v, k) for k, v in config.items() if k not in _KERAS_ONLY})

    @classmethod
    def _of_config(cls, arguments: dict[str, Any]) -> Self:
        """Returns the layer. A subclass first sees to what Keras saves and its constructor lacks."""
        known = cls._arguments()
        if unknown := sorted(arguments.keys() - {*known, *cls._also_takes}):
            hint = core.did_you_mean(unknown[0], known)
            raise core.ArgumentError(f"{cls.__name__} has no {unknown[0]!r}. {hint}")
        for key, parameter in known.items():
            if parameter.default is parameter.empty and key not in arguments:
                raise core.ArgumentError(f"The config has no {key}: {arguments}.")
        return cls(**arguments)

    @classmethod
    def _arguments(cls) -> dict[str, inspect.Parameter]:
        every = inspect.signature(cls).parameters
        return {name: each for name, each in every.items() if each.kind != each.VAR_KEYWORD}

    def _check_further(self, keywords: Mapping[str, Any]) -> None:
        """Requires a constructor's further keywords to be ones that only Keras has a use for."""
        unknown = keywords.keys() - {*_KERAS_ONLY, *self._also_takes}
        core.check_keywords(unknown, [*self._arguments()], f"{type(self).__name__} has no")

    def __repr__(self) -> str:
        config = self.get_config().items()
        listed = (f"{key}={_shown(value)}" for key, value in config if value is not None)
        return f"{type(self).__name__}({', '.join(listed)})"


def _shown(value: Any) -> str:
    return reprlib.repr(value) if isinstance(value, list) else repr(value)


def plain(value: Any, key: str) -> Any:
    """Undoes the wrapping of tuples, bytes, NumPy values and dtypes in Keras's JSON, and refuses the rest."""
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
        f"{key} is {what}, which is not supported: no code is loaded from a config."
    )
