"""A builder's settings."""

import copy
from collections.abc import Mapping
from typing import Any

from feedline import core


class Config(dict[str, Any]):
    """A dict whose keys are attributes too. The defaults fix its keys, so a typo is an error."""

    @classmethod
    def of(cls, defaults: Any, overrides: Any) -> "Config":
        """Returns `defaults` with `overrides`. Each is a dict or an `ml_collections.ConfigDict`."""
        config = cls(copy.deepcopy(_as_dict("default_config()", defaults)))
        config.update({} if overrides is None else overrides)
        return config

    def update(self, overrides: Any = (), /, **more: Any) -> None:
        """Sets keys that exist."""
        for key, value in {**_as_dict("config_overrides", overrides or {}), **more}.items():
            nested = isinstance(self.get(key), Mapping) or hasattr(self.get(key), "to_dict")
            self[key] = (
                Config.of(self[key], value) if nested and self[key] and value is not None else value
            )

    def integer(self, key: str, least: int = 0, most: int | None = None) -> int:
        """Returns a setting that must be an integer, or 0 if it is None."""
        return 0 if self[key] is None else core.as_integer(f"config.{key}", self[key], least, most)

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self:
            raise core.UnknownNameError(
                f"There is no config key {key!r}. {core.did_you_mean(key, self)}"
            )
        super().__setitem__(key, value)

    __setattr__ = __setitem__

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"There is no config key {key!r}.")
        return self[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Config, (dict(self),)


def _as_dict(name: str, config: Any) -> dict[str, Any]:
    if not (isinstance(config, Mapping) or hasattr(config, "to_dict")):
        raise core.ArgumentTypeError(f"{name} must be a dict or a ConfigDict, not {config!r}.")
    return dict(config.items())
