"""Describes features in the current format of features.json."""

from typing import Any

from feedline import core
from feedline.tfds_source import features as f

# The module of each class within tensorflow_datasets.core.features.
_MODULES: dict[type[f.Feature], str] = {
    f.Audio: "audio_feature",
    f.BBoxFeature: "bounding_boxes",
    f.ClassLabel: "class_label_feature",
    f.Dataset: "dataset_feature",
    f.FeaturesDict: "features_dict",
    f.Image: "image_feature",
    f.LabeledImage: "labeled_image",
    f.Scalar: "scalar",
    f.Sequence: "sequence_feature",
    f.Tensor: "tensor_feature",
    f.Text: "text_feature",
    f.Translation: "translation_feature",
    f.TranslationVariableLanguages: "translation_feature",
    f.Video: "video_feature",
}


def describe(feature: f.Feature) -> dict[str, Any]:
    """Returns the Feature message of `feature`, in proto JSON."""
    known = next((base for base in type(feature).__mro__ if base in _MODULES), None)
    if known is None:
        raise core.ArgumentError(
            f"{feature!r} cannot be written, because it is not one of TFDS's own feature classes."
        )
    field, content = _content(feature)
    # TFDS refuses a field that it does not know, so these go into the description.
    notes = "".join(f" [feedline: {key}={value}]" for key, value in feature.spec_notes.items())
    return _present(
        pythonClassName=f"tensorflow_datasets.core.features.{_MODULES[known]}.{known.__name__}",
        description=feature.doc + notes or None,
        **{field: content},
    )


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _size(size: int | None) -> str:
    return str(-1 if size is None else size)


def _array(feature: f.Feature, **fields: Any) -> dict[str, Any]:
    shape = {"dimensions": [_size(size) for size in feature.shape]}
    return _present(shape=shape, dtype=f.dtype_name(feature.dtype), **fields)


def _content(feature: f.Feature) -> tuple[str, dict[str, Any]]:
    match feature:
        case f.Translation() | f.TranslationVariableLanguages():
            variable = isinstance(feature, f.TranslationVariableLanguages)
            return "translation", _present(
                languages=feature.languages, variableLanguagesPerExample=variable
            )
        case f.FeaturesDict():
            return "featuresDict", {"features": {k: describe(v) for k, v in feature.items()}}
        case f.Video():
            return "video", _array(feature, encodingFormat=feature.encoding_format or "png")
        case f.Sequence():
            return "sequence", {
                "feature": describe(feature.feature),
                "length": _size(feature.length),
            }
        case f.Image():
            labeled = isinstance(feature, f.LabeledImage)
            label = _content(feature.labels)[1] if labeled else None  # type: ignore[attr-defined]
            return "image", _array(feature, encodingFormat=feature.encoding_format, label=label)
        case f.Text():
            return "text", {}
        case f.ClassLabel():
            return "classLabel", {"numClasses": str(feature.num_classes)}
        case f.BBoxFeature():
            return "boundingBox", _array(feature, bboxFormat=feature.bbox_format)
        case f.Audio():
            return "audio", _array(
                feature,
                encoding=feature.encoding,
                fileFormat=feature.file_format,
                sampleRate=feature.sample_rate,
                lazyDecode=feature.lazy_decode,
            )
    assert isinstance(feature, f.Tensor)
    return "tensor", _array(feature, encoding=feature.encoding, optional=feature.optional or None)
