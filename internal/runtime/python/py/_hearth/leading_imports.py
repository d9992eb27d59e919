"""Finds the modules that a Worker imports before any statement of its own runs."""

import ast
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path


def leading_imports(root: Path, name: str, importers: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields each module that importing one of the Worker's own would import first, in that order.

    With each come the Worker's modules whose import would be under way meanwhile.
    """
    path = root.joinpath(*name.split("."))
    is_package = (path / "__init__.py").is_file()
    file = path / "__init__.py" if is_package else path.with_name(path.name + ".py")
    if name in importers or not file.is_file():
        return
    importers = (*importers, name)
    package = name if is_package else name.rpartition(".")[0]
    for statement in ast.parse(file.read_bytes()).body:
        match statement:
            case ast.Import(names=aliases):
                modules = [alias.name for alias in aliases]
            case ast.ImportFrom(module=module, level=level):
                modules = [resolve_name("." * level + (module or ""), package)]
            case ast.Expr(value=ast.Constant()):
                modules = []
            case _:
                return
        for module in modules:
            parts = module.split(".")
            for count in range(1, len(parts) + 1):
                imported = ".".join(parts[:count])
                yield from leading_imports(root, imported, importers)
                yield imported, importers
