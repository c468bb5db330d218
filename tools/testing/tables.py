"""A table with every kind of feature, and models of it that both Keras 2 and Keras 3 can build."""

from typing import Any

import numpy as np

_CITIES = ["Oslo", "Lima", "", "São Paulo", "東京", "[UNK]", " a\u2028b\x0b"]


def mixed(rows: int, seed: int = 0) -> dict[str, Any]:
    """Returns columns of floats, integers, short strings and texts."""
    rng = np.random.default_rng(seed)
    words = rng.choice(["The", "the", "cat,", "É", "sat", "", "b"], (rows, 4))
    return {
        "amount": rng.lognormal(size=rows).astype(np.float32),
        "size": rng.normal(5, 3, rows).astype(np.float32),
        "code": rng.choice([-1, 0, 3, 17, 2**31 - 1, -(2**31), seed], rows),
        "city": rng.choice(np.array([*_CITIES[:-1], f"Town {seed}"], object), rows),
        "note": np.array([" ".join(row) for row in words], object),
    }


def wide(rows: int, seed: int = 0) -> dict[str, Any]:
    """Returns the columns of `every_feature`."""
    own, other = mixed(rows, seed), mixed(rows, seed + 1)
    own["city"][0] = _CITIES[-1]
    return (
        own | {f"other_{name}": column for name, column in other.items()} | {"ratio": own["size"]}
    )


def every_feature(space: Any, layers: Any) -> Any:
    """Returns an unadapted FeatureSpace. `space` is the class, and `layers` is the module of its layers."""
    weighted = layers.TextVectorization(
        9, output_mode="tf_idf", pad_to_max_tokens=True, name="words"
    )
    features = {
        "other_city": space.string_categorical(5, 2),
        "city": "string_categorical",
        "code": "integer_categorical",
        "other_code": "integer_hashed",
        "amount": space.float_discretized(5),
        "other_amount": space.float_rescaled(1 / 3, 2),
        "size": "float_normalized",
        "other_size": "float_normalized",
        "ratio": "float",
        "note": space.feature("string", weighted, "float"),
        "other_note": "string_hashed",
    }
    crosses = [("city", "code"), space.cross(("amount", "other_note"), 7, "int")]
    return space(features, "dict", crosses)


def nested_model(keras: Any) -> tuple[Any, dict[str, tuple[Any, str]]]:
    """Returns a model that holds adapted layers, some in an inner model, and each layer with its column."""
    data, layers = mixed(200), keras.layers
    made = {
        "given": (layers.StringLookup(vocabulary=["Lima"], name="given"), "city"),
        "cities": (layers.StringLookup(name="cities"), "city"),
        "few": (layers.StringLookup(3, output_mode="tf_idf", name="few"), "city"),
        "inner": (layers.TextVectorization(ngrams=(1, 2), name="inner"), "note"),
        "codes": (layers.IntegerLookup(mask_token=0, name="codes"), "code"),
        "sizes": (layers.Normalization(name="sizes"), "size"),
        "amounts": (layers.Normalization(name="amounts"), "amount"),
        "bins": (layers.Discretization(num_bins=6, name="bins"), "amount"),
        "hashes": (layers.Hashing(11, salt=[1, 2], name="hashes"), "city"),
    }
    inputs = {
        name: keras.Input((1,), dtype=column.dtype.name.replace("object", "string"), name=name)
        for name, column in data.items()
    }
    outputs = []
    for name, (layer, column) in made.items():
        if name not in ("given", "hashes"):
            layer.adapt(data[column][:, None])
        outer = (
            keras.Sequential([keras.Input((1,), dtype="string"), layer])
            if name == "inner"
            else layer
        )
        outputs.append(outer(inputs[column]))
    return keras.Model(inputs, outputs), made
