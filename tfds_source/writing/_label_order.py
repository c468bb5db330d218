"""Detects examples that are sorted by class, since a slice of such a split would miss some classes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.tfds_source import features as f

# A few examples may come class by class by chance, and are then not worth a warning.
_LARGEST_CHANCE = 0.05

# A feature with more values than this holds no classes.
_MOST_CLASSES = 100_000


class LabelOrder:
    """Follows the labels of one split: each `ClassLabel`, and a scalar named `label`."""

    def __init__(self, features: f.FeaturesDict) -> None:
        # For each label whose classes have come one after another so far: the examples of each.
        self._counts: dict[str, dict[Any, int]] = {
            name: {}
            for name, feature in features.items()
            if isinstance(feature, f.ClassLabel) or (name == "label" and feature.shape == ())
        }

    def add(self, example: Mapping[str, Any]) -> None:
        """Takes the next example, which fits the features."""
        for name, counts in list(self._counts.items()):
            value = example.get(name)
            label = bytes(value) if isinstance(value, bytearray) else np.asarray(value).item()
            returned = label in counts and label != next(reversed(counts))
            if returned or len(counts) > _MOST_CLASSES:
                del self._counts[name]
            else:
                counts[label] = counts.get(label, 0) + 1

    def sorted_by(self) -> str | None:
        """Returns the label by which the examples were sorted, if there is one."""
        for name, counts in self._counts.items():
            # Of all n! orders, those that keep the k classes together number k! times each count's factorial.
            together = sum(math.lgamma(n + 1) for n in [len(counts), *counts.values()])
            if together - math.lgamma(sum(counts.values()) + 1) < math.log(_LARGEST_CHANCE):
                return name
        return None
