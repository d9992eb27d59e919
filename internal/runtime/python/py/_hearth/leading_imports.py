"""Finds the modules that a Worker imports before any statement of its own runs."""

import ast
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

type _Imports = Iterator[tuple[str, tuple[str, ...]]]


def leading_imports(root: Path, name: str, importers: tuple[str, ...] = ()) -> _Imports:
    """Yields each module that importing one of the Worker's own would import first, in that order.

    With each come the Worker's modules whose import would be under way meanwhile.
    The caller must import each before it asks for the next.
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
                for alias in aliases:
                    yield from _with_parents(root, alias.name, importers)
            case ast.ImportFrom(module=relative, level=level, names=aliases) if aliases[0].name != "*":
                module = resolve_name("." * level + (relative or ""), package)
                yield from _with_parents(root, module, importers)
                for alias in aliases:
                    if not hasattr(sys.modules[module], alias.name):
                        yield from _with_parents(root, f"{module}.{alias.name}", importers)
            case ast.Expr(value=ast.Constant()):
                pass
            case _:
                return


def _with_parents(root: Path, module: str, importers: tuple[str, ...]) -> _Imports:
    parts = module.split(".")
    for count in range(1, len(parts) + 1):
        name = ".".join(parts[:count])
        if name not in sys.modules:
            yield from leading_imports(root, name, importers)
            yield name, importers
