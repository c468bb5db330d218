"""MkDocs hooks that add the site's generated pages: the README as its home, and the reference."""

import ast
import importlib.util
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files


def source_of(module: str) -> Path:
    """Returns the file of a module."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"mkdocs.yml lists a page for {module}, which does not exist.")
    return Path(spec.origin)


def names_for_users(module: str) -> list[str]:
    """Returns the names in `__all__ = [...]`, without those that `__all__ += [...]` adds.

    The added ones are exported only for feedline's other components.
    """
    for node in ast.parse(source_of(module).read_bytes()).body:
        match node:
            case (
                ast.Assign(targets=[ast.Name("__all__")], value=value)
                | ast.AnnAssign(target=ast.Name("__all__"), value=ast.expr() as value)
            ):
                return list(ast.literal_eval(value))
    raise ValueError(f"{module} has no __all__.")


def reference_page(module: str, with_own_page: list[str]) -> str:
    """Returns a module's docstring and an entry for each name, as mkdocstrings' directives."""
    parts = [
        f"# {module}",
        f"::: {module}\n    options: {{members: false, show_root_heading: false}}",
    ]
    for name in (f"{module}.{name}" for name in names_for_users(module)):
        if name not in with_own_page:
            parts.append(f"::: {name}")
    return "\n\n".join(parts)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds the generated pages."""
    readme = Path(config.docs_dir).with_name("README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    names = re.findall(r"reference/([\w.]+)\.md", str(config.nav))
    modules = [f"feedline.{name}" for name in names]
    for name, module in zip(names, modules, strict=True):
        page = reference_page(module, modules)
        files.append(File.generated(config, f"reference/{name}.md", content=page))
    return files
