"""Finds the folder of a prepared dataset from its name."""

import os
import re
import shlex

from feedline import core, storage
from feedline.formats import folders
from feedline.tfds_source.metadata._info import INFO_FILE, DatasetInfo, read_json

FROM_DATA_DIR = "from_data_dir"
DEFAULT_CONFIG_FILE = ".config/metadata.json"

_OTHER_DATA = "For other data, such as a folder of images, use feedline.load(path)."

_NAME = re.compile(r"(?P<name>\w[\w-]*)(?:/(?P<config>[\w+.=-]+))?(?::(?P<version>[^/:]+))?")
_VERSION = re.compile(r"\d+\.\d+\.\d+", re.ASCII)
_WANTED_VERSION = re.compile(r"(\d+|\*)\.(\d+|\*)\.(\d+|\*)", re.ASCII)


def dataset_info(
    name: str,
    data_dir: storage.Path | None = None,
    *,
    file_format: str | None = None,
    storage_options: storage.Options = None,
) -> DatasetInfo:
    """Finds a prepared dataset, and returns its metadata without reading any shard.

    Args:
        name: `name[/config][:version]`. The version may be a pattern such as `1.*.*`, and the
            highest match is used. Pass "from_data_dir" if `data_dir` is the dataset's own folder.
        data_dir: A folder or a URL. The default is `$TFDS_DATA_DIR`, or else
            `~/tensorflow_datasets`.
        file_format: One of the dataset's alternative file formats, to use instead of its main one.
        storage_options: Options for the fsspec driver of a URL, such as credentials or `{"anon":
            True}`.

    Raises:
        NotFoundError: There is no such dataset, config or version.
    """
    root = storage.as_path(root_folder(data_dir), storage_options)
    if name != FROM_DATA_DIR:
        try:
            return DatasetInfo(_find(root, *parse_name(name)), file_format)
        except PermissionError:  # It may be a NotFoundError too.
            raise
        except core.NotFoundError as error:
            raise core.NotFoundError(
                f"{error} {_OTHER_DATA}{_how_to_prepare(name, root)}"
            ) from None
    if data_dir is None:
        raise core.ArgumentError("'from_data_dir' needs data_dir: the dataset's own folder.")
    storage.finish_replacing(storage.parent(root))
    try:
        return DatasetInfo(root, file_format)
    except PermissionError:
        raise
    except core.NotFoundError:
        inside = ", ".join(_folders(root) or []) or "no folder"
        raise core.NotFoundError(
            f"{root} has no {INFO_FILE}. With 'from_data_dir', data_dir must be the folder of one "
            f"version, such as mnist/3.0.1. It holds: {inside}. {_OTHER_DATA}"
        ) from None


def find_datasets(path: storage.Path) -> list[str]:
    """Returns the sorted folders of all prepared datasets at or under `path`.

    It searches three levels down, which covers `name/config/version`. To open a result, pass it as
    `data_dir`, with the name "from_data_dir".

    Args:
        path: A folder or a URL.
    """
    return datasets_under(storage.absolute(path), folders.Listing())


def datasets_under(path: str, listing: folders.Listing) -> list[str]:
    """Returns what `find_datasets` does, and lists only the folders that `listing` has not."""
    found, level = [], [storage.absolute(path)]
    if storage.is_url(level[0]) and storage.kind(level[0]) == "file":
        return []  # Some servers answer for any path below a file.
    storage.finish_replacing(storage.parent(level[0]))
    if storage.kind(storage.join(level[0], INFO_FILE)):
        return level  # A web server may not list its folders.
    for _ in range(4):
        deeper = []
        for folder in level:
            try:
                inner = _folders(folder, listing)
            except PermissionError:
                if not storage.is_url(folder) or folder != storage.absolute(path):
                    raise
                inner = None  # It may be a pattern such as part@2, which needs no listing.
            if inner is not None and INFO_FILE in listing.sizes(folder):
                found.append(folder)
            else:
                deeper += [storage.join(folder, name) for name in inner or []]
        level = deeper
    return sorted(found)


def is_name(text: str) -> bool:
    """Whether this has the form `name[/config][:version]`."""
    return bool(_NAME.fullmatch(text))


def root_folder(data_dir: storage.Path | None) -> str:
    """Returns `data_dir`, or where TFDS keeps datasets by default."""
    if data_dir is None:
        data_dir = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    return storage.absolute(data_dir)


def parse_name(full_name: str) -> tuple[str, str | None, str | None]:
    """Returns the name, the config and the version."""
    parsed = _NAME.fullmatch(full_name) if isinstance(full_name, str) else None
    if not parsed or (parsed["config"] and not parsed["config"].strip(".")):
        raise core.ArgumentError(
            f"A dataset's name looks like mnist, c4/en or c4/en:3.*.*, not {full_name!r}. "
            f"For its folder, pass 'from_data_dir' as the name and the folder as data_dir. {_OTHER_DATA}"
        )
    version = parsed["version"]
    if version and version != "latest" and not _WANTED_VERSION.fullmatch(version):
        raise core.ArgumentError(f"In {full_name!r}: a version looks like 1.0.0 or 1.*.*.")
    return parsed["name"], parsed["config"], None if version == "latest" else version


def _how_to_prepare(name: str, root: str) -> str:
    """Returns commands that prepare a dataset with TFDS, whose builders need TensorFlow."""
    if storage.is_url(root):
        return ""
    program = (
        "import sys, tensorflow_datasets as tfds; "
        "tfds.builder(sys.argv[1], data_dir=sys.argv[2]).download_and_prepare()"
    )
    return (
        "\nIf it is in the TensorFlow Datasets catalog, prepare it once, in an environment that you can "
        "delete afterwards:\n"
        "  python3 -m venv tfds-env\n"
        "  tfds-env/bin/pip install tensorflow tensorflow-datasets importlib-resources\n"
        f"  {shlex.join(['tfds-env/bin/python', '-c', program, name, root])}"
    )


def _folders(folder: str, listing: folders.Listing | None = None) -> list[str] | None:
    """Returns the visible folders within `folder`, or None if it is not there."""
    try:
        entries = (listing or folders.Listing()).sizes(folder)
    except core.StorageError as error:
        if isinstance(error, FileNotFoundError) or storage.kind(folder) == "file":
            return None
        raise
    return [name for name, size in entries.items() if size is None and name[0] != "."]


def _find(root: str, name: str, config: str | None, version: str | None) -> str:
    if version and _VERSION.fullmatch(version):
        # This needs no listing, which a web server may not offer.
        exact = storage.join(root, name, *filter(None, [config, version]))
        if storage.kind(storage.join(exact, INFO_FILE), certain=True):
            return exact
    folder, inside = _enter(root, name, "dataset", _snake_case(name))
    versions = [entry for entry in inside if _VERSION.fullmatch(entry)]
    configs = [entry for entry in inside if entry not in versions and "incomplete" not in entry]
    if config is None and configs:
        config = _default_config(folder, configs, required=not versions)
    if config is not None:
        folder, inside = _enter(folder, config, "config")
        versions = [entry for entry in inside if _VERSION.fullmatch(entry)]
    wanted = (version or "*.*.*").split(".")
    prepared = []
    for found in sorted(versions, key=lambda text: [*map(int, text.split("."))], reverse=True):
        if storage.kind(storage.join(folder, found, INFO_FILE)):
            if all(part in ("*", has) for part, has in zip(wanted, found.split("."), strict=True)):
                return storage.join(folder, found)
            prepared.append(found)
    raise core.NotFoundError(
        f"{folder} has no prepared version{f' {version}' if version else ''}. "
        f"Available: {', '.join(prepared[::-1]) or 'none'}."
    )


def _enter(parent: str, name: str, what: str, *other_names: str) -> tuple[str, list[str]]:
    """Returns the folder `name` of `parent`, and the folders within it."""
    for spelling in dict.fromkeys([name, *other_names]):
        folder = storage.join(parent, spelling)
        if (inside := _folders(folder)) is not None:
            return folder, inside
    if storage.kind(storage.join(parent, INFO_FILE)):
        hint = "That folder is a dataset itself: pass 'from_data_dir' as the name."
    elif (beside := _folders(parent)) is not None:
        hint = core.did_you_mean(name, beside)
    elif storage.is_url(parent):
        hint = "If the server does not list its folders, give name/config:version in full."
    else:
        hint = "That folder does not exist. Pass data_dir, or set TFDS_DATA_DIR."
    raise core.NotFoundError(f"There is no {what} {name!r} in {parent}. {hint}")


def _default_config(folder: str, configs: list[str], *, required: bool) -> str | None:
    try:
        named = read_json(storage.join(folder, DEFAULT_CONFIG_FILE))["default_config_name"]
    except (core.NotFoundError, LookupError, TypeError):
        named = None
    if named and (required or named in configs):
        return str(named)
    if not required:
        return None
    # Copies often leave the hidden file behind.
    if len(configs) > 1:
        name = storage.base_name(folder)
        raise core.ArgumentError(
            f"{folder} has no default config. Choose one, as in '{name}/{configs[0]}'. "
            f"Available: {', '.join(configs)}."
        )
    return configs[0]


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[^_])(?=[A-Z][a-z0-9])", "_", name).lower()
