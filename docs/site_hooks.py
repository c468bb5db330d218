"""MkDocs hooks that add the site's generated pages: the README, the changelog and the reference."""

import argparse
import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from feedline.cli import _main

_ROOT = Path(__file__).parents[1]

# Users subclass these, so their entries show the members that mkdocs.yml leaves out elsewhere.
_BASE_CLASSES = ("feedline.core.IndexableSource", "feedline.pipeline.Wrapper")


def public_names(module: str) -> list[str]:
    """Returns a module's `__all__`. It does not import the module, which could load a framework."""
    path = _ROOT.joinpath(*module.split(".")[1:])
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    (names,) = re.findall(r"^__all__\b.*?= (\[.*?\])", source.read_text("utf-8"), re.M | re.S)
    return list(ast.literal_eval(names))


def entry(name: str, **options: object) -> str:
    """Returns the directive that makes mkdocstrings describe one object."""
    return f"::: {name}\n    options: {json.dumps(options)}"


def reference_page(module: str, with_own_page: list[str]) -> str:
    """Returns a module's docstring and an entry for each of its names."""
    introduction = entry(module, members=False, show_root_heading=False, show_root_toc_entry=False)
    names = [f"{module}.{name}" for name in public_names(module)]
    entries = [
        entry(name, filters=["!^_"]) if name in _BASE_CLASSES else entry(name)
        for name in names
        if name not in with_own_page
    ]
    return "\n\n".join([f"# {module}", introduction, *entries])


def command_sections(parser: argparse.ArgumentParser) -> Iterator[str]:
    """Yields a section with the `--help` of each command at or below `parser`."""
    groups = [action.choices for action in parser._actions if action.nargs == argparse.PARSER]
    if not groups:
        yield f"## {parser.prog}\n\n```text\n{parser.format_help()}```"
    for group in groups:
        assert isinstance(group, dict)
        for command in group.values():
            yield from command_sections(command)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds the generated pages."""
    pages = {
        "commands.md": "\n\n".join(["# Commands and flags", *command_sections(_main.parser())])
    }
    for name, source in [("index.md", "README.md"), ("CHANGELOG.md", "CHANGELOG.md")]:
        pages[name] = (_ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
    names = re.findall(r"reference/([\w.]+)\.md", str(config.nav))
    modules = [name if name == "feedline" else f"feedline.{name}" for name in names]
    for name, module in zip(names, modules, strict=True):
        pages[f"reference/{name}.md"] = reference_page(module, modules)
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files
