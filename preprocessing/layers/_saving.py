"""Converts layers and FeatureSpaces to and from their entries in the JSON of a `.keras` file."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from feedline import core, hashing, storage
from feedline.hashing import configs
from feedline.preprocessing.layers import _archive
from feedline.preprocessing.layers._archive import Place
from feedline.preprocessing.layers._category_encoding import CategoryEncoding
from feedline.preprocessing.layers._discretization import Discretization
from feedline.preprocessing.layers._features import Cross, Feature
from feedline.preprocessing.layers._layer import Adaptable
from feedline.preprocessing.layers._lookup import IntegerLookup, StringLookup
from feedline.preprocessing.layers._scaling import Identity, Normalization, Rescaling
from feedline.preprocessing.layers._text import TextVectorization

_Space = TypeVar("_Space")
CustomObjects: TypeAlias = Mapping[str, Any] | None

_LAYERS: dict[str, type[configs.Configured]] = {
    kind.__name__: kind
    for kind in (
        CategoryEncoding,
        Discretization,
        hashing.HashedCrossing,
        hashing.Hashing,
        Identity,
        IntegerLookup,
        Normalization,
        Rescaling,
        StringLookup,
        TextVectorization,
    )
}
_MAKERS = ("keras", "tf_keras", "feedline")
_FEATURE_SPACE_MODULE = "keras.src.layers.preprocessing.feature_space"

# These are stored next to a config, where Keras ignores them: whether a layer's values were learnt, so
# that it can be adapted again after loading, its `min_count`, and a feature's `fill`.
_ADAPTED, _MIN_COUNT, _FILL = "feedline_adapted", "feedline_min_count", "feedline_fill"

# The one function that can be saved, as Keras writes `Lambda(keras.ops.log1p)`.
_LOG1P = {
    "module": "keras.ops",
    "class_name": "function",
    "config": "log1p",
    "registered_name": "log1p",
}


def _class_of(entry: Any) -> str:
    """Returns the bare name of a class of Keras or feedline, and the qualified name of any other."""
    module, kind = entry.get("module") or "", entry["class_name"]
    if kind == "function":
        return f"the function {entry['config']}"
    if module.partition(".")[0] in _MAKERS or ("module" not in entry):
        return str(kind).replace("TFDIdentity", "Identity").rpartition("feedline>")[2]
    return f"{module}.{kind}" if module else f"a custom {kind}"


def _given(entry: Any, custom: CustomObjects) -> Any:
    """Returns the function or class that the user gave for an entry, by its registered or bare name."""
    if entry == _LOG1P:
        return np.log1p
    if not (custom and isinstance(entry, Mapping) and "class_name" in entry):
        return None
    name = entry["config"] if entry["class_name"] == "function" else entry["class_name"]
    names = (entry.get("registered_name") or name, name, name.rpartition(">")[2])
    return next((custom[each] for each in names if each in custom), None)


def _layer(entry: Any, place: Place, custom: CustomObjects) -> Any:
    """Returns the layer of an entry, with what it had learnt, or the function of a Lambda."""
    kind, config = _class_of(entry), entry["config"]
    name = config.get("name") if isinstance(config, Mapping) else None
    if kind == "Lambda" and (function := _given(config["function"], custom)):
        arguments = {k: configs.plain(v, k) for k, v in config.get("arguments", {}).items()}
        return functools.partial(function, **arguments) if arguments else function
    if (made := _given(entry, custom) or _LAYERS.get(kind)) is None:
        raise core.ArgumentError(
            f"{kind.replace('__lambda__', 'a lambda')}{f' {name!r}' if name else ''} is not supported. "
            f"The supported layers are: {', '.join(_LAYERS)}. Give any other class, or the function of "
            "a Lambda, in custom_objects=."
        )
    if not isinstance(config, Mapping):
        return made
    try:
        if place.archive and isinstance(path := config.get("vocabulary"), str):
            raise core.DataError(
                f"its vocabulary is the file {path!r}, and no file outside the archive is read. "
                f"Make the layer with {kind}(vocabulary=path)"
            )
        config = {key: _given(value, custom) or value for key, value in config.items()}
        more = {"min_count": entry[_MIN_COUNT]} if _MIN_COUNT in entry else {}
        layer = made.from_config(config | more)
        if isinstance(layer, Adaptable):
            layer.is_fixed = layer.is_fixed and not entry.get(_ADAPTED)
            if place.archive and not layer.is_ready:
                layer._restore(place)
    except core.FeedlineError as error:
        error.add_note(f"That is in the {kind} {name!r}.")
        raise
    return layer


def _layers(placed: Iterable[tuple[Any, Place]], custom: CustomObjects) -> list[Any]:
    """Returns the layer of each entry. A layer that is used twice has two entries, but is stored once."""
    made: list[tuple[Any, Any]] = []
    for entry, place in placed:
        try:
            made.append((entry["config"], _layer(entry, place, custom)))
        except _archive.AbsentError:
            if not (same := [each for each in made if each[0] == entry["config"]]):
                raise
            made.append(same[0])
    return [layer for _, layer in made]


def _within(entry: Any, place: Place) -> Iterator[tuple[Any, Place]]:
    """Yields the entry and every layer inside it, each with its place."""
    yield entry, place
    kind, config = _class_of(entry), entry.get("config")
    if kind == "FeatureSpace":
        inner = place.children("preprocessors", _preprocessors(config))
    elif kind in ("Functional", "Sequential", "Model", "Pipeline"):
        inner = place.children("layers", config["layers"])
    elif kind in _LAYERS:
        return
    else:
        inner = ((each, Place(place.archive, None)) for each in _entries_in(config))
    for child, child_place in inner:
        yield from _within(child, child_place)


def _entries_in(value: Any) -> Iterator[Any]:
    if isinstance(value, dict) and "class_name" in value and "trainable" in value.get("config", ()):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _entries_in(item)


def _preprocessors(config: Any) -> list[Any]:
    return [feature["config"]["preprocessor"] for feature in config["features"].values()]


def _refuse_shared(
    archive: _archive.Archive, every: list[tuple[Any, Place]], kinds: set[str]
) -> None:
    """Raises for a shared layer in a file of Keras 2, whose own loader misnumbers the layers after it."""
    if not archive.keras_version.startswith("2."):
        return
    names = ((_class_of(entry), _name_of(entry)) for entry, _ in every)
    for (kind, name), count in collections.Counter(names).items():
        if count > 1 and kind in {*kinds, "Functional", "Sequential"}:
            raise core.DataError(
                f"it contains the {kind} {name!r} twice, and a file of Keras 2 then does not record "
                "which values belong to which layer. Save the layers that you need in a model that "
                "contains each once"
            )


def _name_of(entry: Any) -> Any:
    config = entry.get("config")
    return (config.get("name") if isinstance(config, dict) else None) or entry.get("name")


def load_layer(
    filepath: storage.Path,
    name: str,
    custom_objects: CustomObjects = None,
    *,
    encoding: str | None = None,
) -> Any:
    """Loads one preprocessing layer, with its learnt values, from a saved model or FeatureSpace.

    It reads a `.keras` file of Keras 2 or 3. It needs neither Keras nor TensorFlow, and runs no code
    from the file.

    Args:
        filepath: A path or a URL.
        name: The layer's name, as `model.summary()` shows it. The layer may be in a nested model.
        custom_objects: Maps the names of the file's own functions and classes to yours, which get NumPy
            arrays. A class needs `from_config`.
        encoding: The encoding of the vocabularies, if it is not UTF-8. Keras writes them in that of the
            system, which on Windows is often "cp1252".

    Returns:
        feedline's version of the layer, such as a `StringLookup`, or the function of a `Lambda`.

    Raises:
        UnknownNameError: The file has no layer of that name.
        DataError: The file is damaged, or the layer is not supported.
    """
    with _archive.opened(filepath, encoding) as archive:
        every = [*_within(archive.config, Place(archive))]
        found = [(entry, place) for entry, place in every if _name_of(entry) == name]
        if not found:
            known = {str(_name_of(entry)) for entry, _ in every if _class_of(entry) in _LAYERS}
            raise core.UnknownNameError(
                f"{filepath} has no layer {name!r}. {core.did_you_mean(name, known)}"
            )
        _refuse_shared(archive, every, {_class_of(entry) for entry, _ in found})
        first, *others = _layers(found, custom_objects)
        if any(other is not first and other.get_config() != first.get_config() for other in others):
            raise core.DataError(f"several different layers have the name {name!r}")
        return first


def load_space(
    make: Callable[..., _Space],
    filepath: storage.Path,
    name: str | None,
    custom: CustomObjects,
    encoding: str | None,
) -> _Space:
    """Loads the FeatureSpace in a file, which may be a model that contains it."""
    with _archive.opened(filepath, encoding) as archive:
        every = [*_within(archive.config, Place(archive))]
        spaces = (each for each in every if _class_of(each[0]) == "FeatureSpace")
        found = [(entry, place) for entry, place in spaces if name in (None, _name_of(entry))]
        if len(found) != 1:
            raise core.DataError(
                f"it holds {len(found)} FeatureSpaces"
                f"{f' named {name!r}' if name else ''}, but exactly one is needed. For a single "
                "layer of a model, use load_layer(path, name)"
            )
        _refuse_shared(archive, every, {*_LAYERS})
        return make(**arguments_of(found[0][0]["config"], found[0][1], custom))


def arguments_of(
    config: Mapping[str, Any], place: Place, custom: CustomObjects = None
) -> dict[str, Any]:
    """Returns a FeatureSpace's arguments, given its config."""
    if not isinstance(config, Mapping) or "features" not in config:
        raise core.ArgumentError(
            f"A FeatureSpace's config must be a dict with the key 'features', not {config!r:.80}."
        )
    layers = _layers(place.children("preprocessors", _preprocessors(config)), custom)
    features = {
        key: Feature(each["config"]["dtype"], layer, each["config"]["output_mode"], each.get(_FILL))
        for (key, each), layer in zip(config["features"].items(), layers, strict=True)
    }
    crosses = [
        Cross(**{key: configs.plain(value, key) for key, value in each["config"].items()})
        for each in config.get("crosses") or ()
    ]
    return {**config, "features": features, "crosses": crosses}


def config_of(features: Mapping[str, Feature], crosses: Iterable[Cross]) -> dict[str, Any]:
    """Returns the `features` and the `crosses` of a FeatureSpace's config."""
    return {
        "features": {key: _feature_entry(key, each) for key, each in features.items()},
        "crosses": [_entry("Cross", dict(vars(each))) for each in crosses],
    }


def save(filepath: storage.Path, config: dict[str, Any]) -> None:
    """Writes the file of a FeatureSpace, given its config, which holds all that was learnt."""
    weights = {}
    for entry, place in Place(None).children("preprocessors", _preprocessors(config)):
        # Keras also reads the IDF weights from the weights file, twice for a TextVectorization.
        if (idf := (own := entry["config"]).get("idf_weights")) is not None:
            missing = own["max_tokens"] - len(idf) if own["pad_to_max_tokens"] else 0
            padded = np.pad(np.array(idf, np.float32), (0, missing))
            weights[f"{place.path()}/vars/idf_weights"] = padded
            if entry["class_name"] == "TextVectorization":
                weights[f"{place.path()}/_lookup_layer/vars/idf_weights"] = padded
    # Keras treats a FeatureSpace as adapted only if it has a build_config.
    built: dict[str, Any] = {"build_config": {key: {} for key in config["features"]}}
    _archive.write(filepath, _entry("FeatureSpace", config, "keras.utils") | built, weights)


def _entry(kind: str, config: Any, module: str = _FEATURE_SPACE_MODULE) -> dict[str, Any]:
    registered = kind if module == _FEATURE_SPACE_MODULE else None
    return {"module": module, "class_name": kind, "config": config, "registered_name": registered}


def _feature_entry(key: str, feature: Feature) -> dict[str, Any]:
    config = {"dtype": feature.dtype, "preprocessor": _layer_entry(key, feature.preprocessor)}
    entry = _entry("Feature", config | {"output_mode": feature.output_mode})
    return entry if feature.fill is None else entry | {_FILL: feature.fill}


def _layer_entry(key: str, layer: Any) -> dict[str, Any]:
    if layer is np.log1p:
        config = {"name": f"{key}_preprocessor".replace("/", "_"), "function": _LOG1P}
        return _entry("Lambda", config | {"arguments": {}}, "keras.layers")
    config = layer.get_config() if type(layer) in _LAYERS.values() else {"preprocessor": layer}
    for argument, value in config.items():
        if callable(value):
            raise core.ArgumentError(
                f"The feature {key!r} cannot be saved: its {argument} is "
                f"{getattr(value, '__qualname__', type(value).__name__)}, and functions cannot be saved."
            )
        if isinstance(value, bytes):
            config[argument] = {"class_name": "__bytes__", "config": {"value": value.decode()}}
    if isinstance(layer, Identity):
        return _entry("TFDIdentity", config)
    adapted = isinstance(layer, Adaptable) and not layer.is_fixed
    more = {_MIN_COUNT: config.pop("min_count")} if "min_count" in config else {}
    return _entry(type(layer).__name__, config, "keras.layers") | {_ADAPTED: adapted} | more
