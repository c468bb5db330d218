"""Reads features.json, in each of the three forms that TFDS has written.

* `{"type": class, "content": {...}}`, whose content is plain JSON;
* the same with `"proto_cls"`, whose content is a message in proto JSON, perhaps as a string;
* `{"pythonClassName": class, <kind>: {...}}`, all in proto JSON.

A class is only ever looked up in a table, never imported.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from feedline import core
from feedline.tfds_source import features as f

DEEPEST_NESTING = 32

_NOTE = re.compile(r" \[feedline: (orient|meaning)=(\w+)\]")

LabelNames = Callable[[str], list[str] | None]
"""Returns the lines of `<stem>.labels.txt`, if there is such a file."""

# The field of the Feature message that holds each kind of content, and TFDS's class for it.
_CONTENT_FIELDS = {
    "featuresDict": "FeaturesDict",
    "tensor": "Tensor",
    "classLabel": "ClassLabel",
    "image": "Image",
    "video": "Video",
    "audio": "Audio",
    "boundingBox": "BBoxFeature",
    "text": "Text",
    "translation": "Translation",
    "sequence": "Sequence",
}
_CONTENT_MESSAGES = {name.removesuffix("Feature"): name for name in _CONTENT_FIELDS.values()} | {
    "BoundingBox": "BBoxFeature"
}
_OWN_CLASSES = {
    *_CONTENT_FIELDS.values(),
    *("Scalar", "LabeledImage", "Dataset", "TranslationVariableLanguages"),
}


def labels_stem(path: tuple[str, ...]) -> str:
    """Returns the name, less `.labels.txt`, of the file with the labels of the feature at `path`."""
    return "-".join(key.replace("/", ".") for key in path)


def read_features(document: Any, label_names: LabelNames, origin: str) -> f.Feature:
    """Returns the features that a parsed features.json describes."""
    reader = _Reader(label_names)
    try:
        return reader.read(document, (), 0)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        where = f"feature {'/'.join(reader.path)!r}" if reader.path else "the top level"
        raise core.DataError(f"{origin}: cannot read {where}: {cause_of(error)}") from error


def cause_of(error: Exception) -> str:
    """Puts into words what went wrong while a parsed JSON document was being taken apart."""
    if isinstance(error, core.FeedlineError):
        return str(error)
    if isinstance(error, KeyError):
        return f"the field {error} is missing."
    return f"a value has the wrong form ({error})."


def camel_case(content: dict[str, Any]) -> dict[str, Any]:
    """Returns a message with its fields' names as proto JSON writes them, which reads both."""
    return {re.sub(r"_(\w)", lambda m: m[1].upper(), key): v for key, v in content.items()}


def _shape(content: dict[str, Any]) -> f.Shape:
    shape = content.get("shape") or []
    sizes = shape.get("dimensions", []) if isinstance(shape, dict) else shape
    return tuple(None if size is None else int(size) for size in sizes)


def _unwrap(node: dict[str, Any]) -> tuple[str, str | None, Any, bool]:
    """Returns a node's class, the class that its content describes, that content, and if proto."""
    if "type" in node:
        content, message = node["content"], node.get("proto_cls")
        if isinstance(content, str):
            content = json.loads(content)
        described = message and message.rpartition(".")[2].removesuffix("Feature")
        return node["type"], _CONTENT_MESSAGES.get(described or ""), content, bool(message)
    node = camel_case(node)
    for field, described in _CONTENT_FIELDS.items():
        if field in node:
            return node["pythonClassName"], described, node[field], True
    return node["pythonClassName"], None, json.loads(node["jsonFeature"].get("json", "{}")), False


class _Reader:
    def __init__(self, label_names: LabelNames) -> None:
        self._label_names = label_names
        self.path: tuple[str, ...] = ()  # Of the feature being read, for messages.

    def read(self, node: dict[str, Any], path: tuple[str, ...], depth: int) -> f.Feature:
        self.path = path
        if depth > DEEPEST_NESTING:
            raise core.DataError(f"features may nest at most {DEEPEST_NESTING} deep.")
        full_name, described, content, is_proto = _unwrap(node)
        module, _, name = full_name.rpartition(".")
        own = module.startswith("tensorflow_datasets.core.features") and name in _OWN_CLASSES
        # A subclass that kept its base's description is stored as its base is.
        kind = name if own else described
        if kind is None:
            return f.Custom(full_name)
        if kind == "FeaturesDict":
            children = content.get("features", {}) if is_proto else content
            feature: f.Feature = f.FeaturesDict(
                {key: self.read(child, (*path, key), depth + 1) for key, child in children.items()}
            )
        elif kind in ("Sequence", "Dataset"):
            inner = self.read(content["feature"], path, depth + 1)
            length = content.get("length", 0 if is_proto else None)
            sequence = f.Dataset if kind == "Dataset" else f.Sequence
            feature = sequence(inner, None if length is None else int(length))
        else:
            feature = self._leaf(kind, camel_case(content), path)
        feature.doc = _NOTE.sub("", description := str(node.get("description", "")))
        feature.spec_notes = {key: key == "orient" or x for key, x in _NOTE.findall(description)}
        feature.custom_class = None if own else full_name
        return feature

    def _leaf(self, kind: str, content: dict[str, Any], path: tuple[str, ...]) -> f.Feature:
        optional = bool(content.get("optional"))
        encoding = content.get("encoding") or "none"
        if kind == "Tensor":
            return f.Tensor(_shape(content), content["dtype"], encoding=encoding, optional=optional)
        if kind == "Scalar":
            return f.Scalar(content["dtype"], optional=optional)
        if kind == "Text":
            # Long ago, a text could be stored as the ids of its tokens.
            return f.Tensor((None,), "int64") if content.get("useEncoder") else f.Text()
        if kind == "ClassLabel":
            return self._labels(content.get("numClasses"), path)
        if kind == "BBoxFeature":
            return f.BBoxFeature(bbox_format=content.get("bboxFormat"))
        if kind == "Audio":
            return f.Audio(
                shape=_shape(content),
                dtype=content["dtype"],
                sample_rate=int(content.get("sampleRate") or 0) or None,
                file_format=content.get("fileFormat") or None,
                encoding=encoding,
                lazy_decode=bool(content.get("lazyDecode")),
            )
        if kind == "TranslationVariableLanguages" or content.get("variableLanguagesPerExample"):
            return f.TranslationVariableLanguages(content.get("languages"))
        if kind == "Translation":
            return f.Translation(content["languages"])
        return self._image(kind, content, path)

    def _image(self, kind: str, content: dict[str, Any], path: tuple[str, ...]) -> f.Feature:
        options: dict[str, Any] = {
            "dtype": content.get("dtype") or "uint8",
            "encoding_format": content.get("encodingFormat") or None,
        }
        if shape := _shape(content):
            options["shape"] = shape
        if kind == "Video":
            return f.Video(**options)
        if kind == "Image":
            return f.Image(**options)
        label = content.get("label", content.get("labels"))
        count = camel_case(label).get("numClasses") if isinstance(label, dict) else label
        return f.LabeledImage(labels=self._labels(count, path), **options)

    def _labels(self, count: Any, path: tuple[str, ...]) -> f.ClassLabel:
        stem, classes = labels_stem(path), int(count or 0) or None
        names = self._label_names(stem)
        # TFDS itself writes an empty file for a feature that has no classes.
        if classes and names is not None and len(names) != classes:
            found = f"has {len(names)} names" if names else "is empty"
            raise core.DataError(
                f"{stem}.labels.txt {found}, but there are {classes} classes. Copy that file "
                "again, or delete it to read the dataset without class names."
            )
        return f.ClassLabel(num_classes=classes, names=names)
