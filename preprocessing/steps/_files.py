"""A step that reads the files that a column names."""

import os
import urllib.parse
from typing import Any, Unpack

from feedline import core, storage
from feedline.preprocessing._rows import as_bytes, map_array
from feedline.preprocessing._step import Keys, Step, built_in, on_leaves

_LARGEST_FILE = 2**31
_REQUESTS_AT_ONCE = 16


@built_in
def read_file(
    folder: storage.Path | None, storage_options: storage.Options = None, **keys: Unpack[Keys]
) -> Step:
    """Replaces each file name with the file's bytes, as in `read_file("photos")|decode`.

    An empty name gives no bytes. A file may have up to 2 GiB.

    Args:
        folder: The path or URL that the names are relative to. A name that leads out of it is an error.
            With None, a name may be any path or URL, so use that only for data that you trust.
        storage_options: Options for fsspec, such as credentials.
        **keys: `key`, `inkey` and `outkey`. The default key is "image".
    """
    root = None if folder is None else storage.absolute(storage.as_path(folder, storage_options))

    def path_of(name: str) -> str:
        if root is None:
            return storage.as_path(name, storage_options)
        inner = name.removeprefix(storage.without_query(root).rstrip("/") + "/")
        # A server undoes percent signs, and fsspec reads "::" as a chain of URLs.
        seen = urllib.parse.unquote(inner).replace("::", "/../") if storage.is_url(root) else inner
        if os.path.isabs(seen) or storage.is_url(seen) or ".." in seen.split("/"):
            raise core.DataError(
                f"The file {core.redacted(name)!r} is not within {root}. To allow that, pass folder=None."
            )
        return storage.join(root, inner)

    def contents(_: str, leaf: Any) -> Any:
        names = (os.fsdecode(as_bytes(name)) for name in leaf.flat)
        paths = [name and path_of(name) for name in names]
        files = [b""] * len(paths)

        def fetch(place: int) -> None:
            files[place] = storage.read_bytes(paths[place], _LARGEST_FILE)

        threads = _REQUESTS_AT_ONCE if any(map(storage.is_url, paths)) else 0
        core.in_threads(fetch, [place for place, path in enumerate(paths) if path], threads)
        return core.object_array(files).reshape(leaf.shape)

    return on_leaves(lambda key, leaf: map_array(contents, key, leaf), keys)
