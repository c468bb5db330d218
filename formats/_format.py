"""The interface of a format, and the choice of the format that takes an input."""

import abc
import functools
import os
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from feedline import core, pipeline, storage
from feedline.formats import folders, splits

# What Spark and pyarrow leave out of a folder, such as _SUCCESS and _temporary/. `_id=1/` is a partition.
_HIDDEN = re.compile(r"(^|/)(\.(?!\.?/)|_(?![^/]*=))|\._COPYING_$")


class Input:
    """What the user asked to open. All formats share it, so each folder is listed only once.

    Attributes:
        value: The path, list of paths or object, as it was given.
        paths: The files, folders, globs or URLs that it names. It is empty for an object.
        data_dir: Where to look for a dataset that is given by name, or None.
        storage_options: fsspec's options. URLs in `paths` and `files` carry them already.
        listing: The folders that have been listed so far.
    """

    def __init__(
        self,
        value: Any,
        data_dir: storage.Path | None = None,
        storage_options: storage.Options = None,
        listing: folders.Listing | None = None,
    ) -> None:
        items = value if isinstance(value, list | tuple) else [value]
        named = all(isinstance(item, str | os.PathLike) for item in items)
        self.paths = [storage.as_path(item, storage_options) for item in items] if named else []
        if named and not (items and all(self.paths)):
            raise core.ArgumentError(f"The input {value!r} is empty. Give a path or a name.")
        self.value, self.data_dir, self.storage_options = value, data_dir, storage_options
        self.listing = listing or folders.Listing()

    @functools.cached_property
    def folders(self) -> list[str]:
        """Those of the paths that are folders."""
        return [path for path in self.paths if storage.kind(path) == "folder"]

    @functools.cached_property
    def files(self) -> dict[str, list[str]]:
        """The files that each path stands for. A folder's are those at any depth that are not hidden."""
        return {path: self._files_of(path) for path in self.paths}

    def _files_of(self, path: str) -> list[str]:
        def is_visible(file: str) -> bool:
            written_out = os.path.commonprefix([path, file]).rfind("/") + 1  # noqa: RUF071
            return not _HIDDEN.search(file[written_out:])

        if path not in self.folders:
            return storage.expand(path, is_visible, "data")
        listed = self.listing.files_under(path)
        return [storage.join(path, each.stored) for each in listed if not _HIDDEN.search(each.name)]

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """The base name of each of those files."""
        return {file: storage.base_name(file) for files in self.files.values() for file in files}

    def has(self, *names: str) -> bool:
        """Whether the input is one folder that has all these files, such as a format's metadata."""
        if len(self.paths) != 1 or not self.folders:
            return False
        return self.listing.sizes(self.paths[0]).keys() >= {*names}

    def __str__(self) -> str:
        more = f" and {len(self.paths) - 1:,} more" * (len(self.paths) > 1)
        return self.paths[0] + more if self.paths else f"this {type(self.value).__name__}"


class Format(abc.ABC):
    """A kind of data: whether an input is of this kind, its splits, and a Source for one split.

    A format of files needs only `name`, `description`, `reads` and `open`. Folders, globs, URLs and
    splits that are named by files or folders then work. Pass the class to `feedline.load` as `format`.

    Args:
        input: What the user asked to open.

    Attributes:
        name: The name that `format=` takes.
        description: What it reads, for the message that lists the formats.
        options: The names of the keyword arguments that `open` takes.
        kinds: Further names that `format=` takes, each for one kind of its files.
        kind: The one of those that was given, or None.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    options: ClassVar[Sequence[str]] = ()
    kinds: ClassVar[Sequence[str]] = ()

    def __init__(self, input: Input, kind: str | None = None) -> None:
        self.input, self.kind = input, kind

    def recognizes(self) -> bool:
        """Whether the input is certainly of this format, by its type or by a file of metadata.

        If no format recognizes an input, it goes to the one that claims most of its files.
        """
        return False

    def reads(self, name: str) -> bool:
        """Whether a file with this name is of this format."""
        return False

    @functools.cached_property
    def claimed(self) -> Collection[str]:
        """The input's files that are of this format. Override it if their names do not show that."""
        return {file for file, name in self.input.names.items() if self.reads(name)}

    @functools.cached_property
    def sidecars(self) -> Collection[str]:
        """The input's files that only describe those claimed, so that no other format takes them."""
        return ()

    @functools.cached_property
    def files(self) -> list[str]:
        """The files to read, each once: those claimed, and any other that the user named."""
        return _each_once(self._named_or_claimed())

    def _named_or_claimed(self) -> list[str]:
        found: list[str] = []
        for path, files in self.input.files.items():
            own = [file for file in files if file in self.claimed]
            found += own if own or path in self.input.folders else files
        if not found:
            raise core.NotFoundError(f"{self.input} holds no {self.name}: {self.description}.")
        return found

    @functools.cached_property
    def splits(self) -> Mapping[str | None, Any]:
        """What `open` takes for each split, by default its files. The key None has data in no split."""
        # Two splits may link to one file, as in a cache that stores equal files once.
        found = splits.of_files(self._named_or_claimed())
        return {split: _each_once(files) for split, files in found.items()}

    @abc.abstractmethod
    def open(self, files: Any, /) -> core.Source:
        """Returns a Source of one value of `splits`. It may take the keyword arguments in `options`."""

    def source(self, split: Any = None, **options: Any) -> core.Source:
        """Returns a Source of the split with this name, of `"all"`, or else of the only split."""
        self.check_options(options)
        parts = [self.open(part, **options) for part in self.chosen(split)]
        return parts[0] if len(parts) == 1 else pipeline.Concat(parts)

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Raises if `open` does not take one of these."""
        core.check_keywords(options, self.options, f"An input of {self.name} does not take")

    def chosen(self, split: str | None) -> list[Any]:
        """Returns the values of `splits` that a name stands for."""
        if split == "all" and split not in self.splits:
            return [self.files] if type(self).splits is Format.splits else [*self.splits.values()]
        where, within = str(self.input), []
        if split and type(self).splits is Format.splits and self.input.folders == [where]:
            within = [file.removeprefix(storage.without_query(where)) for file in self.files]
        return [self.splits[splits.choose(self.splits, split, where, within)]]


def find(
    input: Input,
    formats: Sequence[type[Format]],
    wanted: str | type[Format] | None = None,
    *,
    prefer: str | None = None,
    argument: str = "format",
) -> Format:
    """Returns the format that takes an input.

    Args:
        input: What the user asked to open.
        formats: The formats to ask, in order.
        wanted: The user's own choice: a name among those formats, or a class.
        prefer: The name of a format that wins if it claims any file.
        argument: The name by which the user gives `wanted`, for messages.
    """
    if isinstance(wanted, type) and issubclass(wanted, Format):
        return wanted(input)
    by_name = {each.name: each(input) for each in formats}
    kinds = {kind: each for each in formats for kind in each.kinds}
    core.check_choice(argument, wanted, [*by_name, *kinds, None])
    if isinstance(wanted, str):
        return by_name.get(wanted) or kinds[wanted](input, wanted)
    if recognized := next((each for each in by_name.values() if each.recognizes()), None):
        return recognized
    sidecars = {file for each in by_name.values() for file in each.sidecars}
    claiming = {each: own for each in by_name.values() if (own := {*each.claimed} - sidecars)}
    if not claiming:
        held = f" (its files: {folders.described(input.names.values())})" * bool(input.folders)
        listed = "".join(f"\n  {', '.join([*f.kinds, f.name])}: {f.description}" for f in formats)
        raise core.ArgumentError(
            f"No format takes {input}{held}. If it is one of these under another name, "
            f"pass {argument}='NAME':{listed}"
        )
    best = max(claiming, key=lambda each: (each.name == prefer, len(claiming[each])))
    for other, files in claiming.items():
        if other is not best:
            warnings.warn(
                f"The {best.name} are read, and the {other.name} are left out: "
                f"{len(files):,}, such as {min(files)}. To read those instead, pass "
                f"{argument}={other.name!r}.",
                stacklevel=3,
            )
    return best


def _each_once(files: list[str]) -> list[str]:
    """Leaves out each file that an earlier one is, by a link or by another spelling of its path."""
    found: dict[bytes, str] = {}
    for file in files:
        found.setdefault(storage.identity(file), file)
    return [*found.values()]
