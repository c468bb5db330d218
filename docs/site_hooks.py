"""MkDocs hooks that add the site's generated pages: the README as its home, and the reference."""

import ast
import json
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parents[1]

# Users subclass these, so their entries show the members that mkdocs.yml leaves out elsewhere.
_BASE_CLASSES = ("feedline.core.IndexableSource", "feedline.pipeline.Wrapper")


def names_for_users(module: str) -> list[str]:
    """Returns the names in `__all__ = [...]`, without those that `__all__ += [...]` adds.

    The added ones are exported only for feedline's other components.
    """
    path = _ROOT.joinpath(*module.split(".")[1:])
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    for node in ast.parse(source.read_bytes()).body:
        match node:
            case (
                ast.Assign(targets=[ast.Name("__all__")], value=value)
                | ast.AnnAssign(target=ast.Name("__all__"), value=ast.expr() as value)
            ):
                return list(ast.literal_eval(value))
    raise ValueError(f"{module} has no __all__.")


def entry(name: str, **options: object) -> str:
    """Returns the directive that makes mkdocstrings describe one object."""
    return f"::: {name}\n    options: {json.dumps(options)}"


def reference_page(module: str, with_own_page: list[str]) -> str:
    """Returns a module's docstring and an entry for each of its names."""
    introduction = entry(module, members=False, show_root_heading=False, show_root_toc_entry=False)
    names = [f"{module}.{name}" for name in names_for_users(module)]
    entries = [
        entry(name, filters=["!^_"]) if name in _BASE_CLASSES else entry(name)
        for name in names
        if name not in with_own_page
    ]
    return "\n\n".join([f"# {module}", introduction, *entries])


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds the generated pages."""
    readme = (_ROOT / "README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    names = re.findall(r"reference/([\w.]+)\.md", str(config.nav))
    modules = [f"feedline.{name}" for name in names]
    for name, module in zip(names, modules, strict=True):
        page = reference_page(module, modules)
        files.append(File.generated(config, f"reference/{name}.md", content=page))
    return files
