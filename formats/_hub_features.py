"""Applies the feature types that Hugging Face's `datasets` keeps in the metadata of an Arrow schema."""

import json
import re
from typing import Any

from feedline import core
from feedline.formats import _media
from feedline.formats._arrow import arrow

_MEDIA = {"Image": "image", "Audio": "audio", "Video": "video", "Pdf": None, "Nifti": None}
_FILES_SAMPLED = 64
_TIFF_PALETTE = bytes.fromhex("0601 0300 01000000 0300")  # The tag 262, with the one value 3.


def plain_table(table: Any, schema: Any = None) -> tuple[Any, dict[str, dict[str, Any]]]:
    """Returns a table in which each image, sound or video is its file's bytes, and its `specs.Notes`.

    A column is taken for masks if its first files all have a palette, or are grey and it is named
    for masks, and if the table has other images. `datasets` gives the numbers in such files too.
    A table that `datasets` did not write comes back as it is.

    Args:
        table: A table or a record batch. It may have no rows.
        schema: The schema that has the metadata, if the table's own has lost it.

    Raises:
        DamagedDataError: A row has the path of a file, but not its bytes.
        ArrowInvalid: An array does not fit its feature.
    """
    try:
        metadata = (table.schema if schema is None else schema).metadata
        features = dict(json.loads(metadata[b"huggingface"])["info"]["features"])
    except (TypeError, LookupError, ValueError, RecursionError):
        return table, {}
    notes: dict[str, dict[str, Any]] = {}
    columns = {
        name: _plain(column, features.get(name), name, notes)
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    if not any(note["meaning"] == "image" for note in notes.values()):
        notes = {k: x | {"meaning": "image"} if "orient" in x else x for k, x in notes.items()}
    return type(table).from_pydict(columns), notes


def _plain(column: Any, feature: Any, path: str, notes: dict[str, dict[str, Any]]) -> Any:
    """Converts one column, and adds to `notes`. A feature that does not fit the column is ignored."""
    pa, kind = arrow(), column.type
    if isinstance(feature, list) and feature:  # A list, as `datasets` described it before 4.0.
        feature = {"feature": feature[0], "_type": "List"}
    if not isinstance(feature, dict) or (name := str(feature.get("_type"))) == "Value":
        return column
    if isinstance(column, pa.ChunkedArray):
        chunks = column.chunks or [pa.nulls(0, column.type)]
        # The first chunk comes last, so that the notes are its own.
        return pa.chunked_array([_plain(x, feature, path, notes) for x in chunks[::-1]][::-1])
    if name == "ClassLabel" and pa.types.is_integer(kind):
        names = feature.get("names")
        names = [*map(str, names)] if isinstance(names, list) else []
        notes[path] = {"meaning": "label", "class_names": names}
    elif name in ("Array2D", "Array3D", "Array4D", "Array5D"):
        # Values that do not fit the type are damage, since other rows may have got that type already.
        try:
            kind = pa.type_for_alias(str(feature["dtype"]))
            for size in feature["shape"][::-1]:
                kind = pa.list_(kind, -1 if size is None else size)
            return getattr(column, "storage", column).cast(kind)
        except pa.ArrowInvalid as error:
            raise pa.ArrowInvalid(f"{path!r} does not fit its {name}: {error}") from None
        except (pa.ArrowException, TypeError, LookupError, ValueError, OverflowError):
            pass
    elif name == "Json" and not kind.num_fields:
        notes[path] = {"meaning": "json"}
    elif pa.types.is_struct(kind) and kind.num_fields:
        fields = dict(zip(kind.names, column.flatten(), strict=True))
        if name in _MEDIA and "bytes" in fields and "binary" in str(fields["bytes"].type):
            return _files(fields, name, feature, path, notes)
        if name == "Sequence" and isinstance(inner := feature.get("feature"), dict):
            feature = {key: [each] for key, each in inner.items()}  # Stored as a dict of lists.
        parts = [_plain(x, feature.get(key), f"{path}/{key}", notes) for key, x in fields.items()]
        return pa.StructArray.from_arrays(parts, kind.names, mask=column.is_null())
    elif isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        column = pa.concat_arrays([column])  # The values of a slice are those of the whole array.
        values = _plain(column.values, feature.get("feature"), path, notes)
        if isinstance(column, pa.FixedSizeListArray):
            return type(column).from_arrays(values, kind.list_size, mask=column.is_null())
        return type(column).from_arrays(column.offsets, values, mask=column.is_null())
    return column


def _files(fields: dict[str, Any], name: str, feature: Any, path: str, notes: Any) -> Any:
    files = fields["bytes"]
    if files.null_count and "path" in fields:
        for named in fields["path"].filter(files.is_null()).drop_null()[:1]:
            raise core.DamagedDataError(
                f"Column {path!r} holds the path {named}, but not the file's bytes. Save the "
                "dataset with save_to_disk or push_to_hub, which store the files."
            )
    notes[path] = {"meaning": _MEDIA[name]}
    if name == "Image":
        first = files[:_FILES_SAMPLED].drop_null()
        is_named = bool(re.fullmatch(_media.MASK_NAME, path, re.I))
        numbered = len(first) and all(_holds_numbers(x.as_py(), is_named) for x in first)
        is_mask = numbered and feature.get("mode") in (None, "P")
        notes[path] = {"meaning": "mask" if is_mask else "image", "orient": True}
    return files


def _holds_numbers(file: bytes, if_grey: bool) -> bool:
    """Whether a PNG has a palette, or a TIFF, as which `datasets` stores such an image from memory."""
    if file.startswith(b"II*\0"):
        return _TIFF_PALETTE in file[int.from_bytes(file[4:8], "little") :][:256]
    return file[1:4] == b"PNG" and (file[25:26] == b"\3" or (if_grey and file[25:26] == b"\0"))
