"""The format of the folders that `materialize` writes."""

import functools
from collections.abc import Mapping
from typing import Any

from feedline import pipeline, storage
from feedline.formats._format import Format
from feedline.pipeline import MANIFEST


class MaterializedFolder(Format):
    """One stored result, or the folder of results that was given as `path`."""

    name = "materialized"
    description = "a folder that materialize wrote"

    def recognizes(self) -> bool:
        """Whether it has a result's manifest, or holds only folders and one of them does."""
        if not self.input.has() or self.input.has(MANIFEST):
            return self.input.has(MANIFEST)
        root, listing = self.input.paths[0], self.input.listing
        entries = {name: size for name, size in listing.sizes(root).items() if name[0] != "."}
        return {*entries.values()} == {None} and any(
            MANIFEST in listing.sizes(storage.join(root, name)) for name in entries
        )

    @functools.cached_property
    def splits(self) -> Mapping[str | None, Any]:
        """A result has none."""
        return {None: self.input.paths[0]}

    def open(self, folder: storage.Path, /) -> pipeline.Materialized:
        """Returns the stored rows."""
        return pipeline.Materialized(folder)
