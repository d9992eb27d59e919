"""Runs code around the import of a module, and again when a process starts from a snapshot that has the module."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from _hearth import randomness

type _Patch = Callable[[Any], Any]

_around_create: dict[str, _Patch] = {}
_around_exec: dict[str, _Patch] = {}
_at_start: dict[str, _Patch] = {}


def _registrar(patches: dict[str, _Patch]) -> Callable[..., Any]:
    """Returns a function that takes a module's name and its patch, or only the name, to be a decorator."""

    def register(name: str, patch: _Patch | None = None) -> Any:
        if patch is None:
            return lambda decorated: register(name, decorated)
        patches[name] = patch
        return patch

    return register


register_create_patch = _registrar(_around_create)
register_exec_patch = _registrar(_around_exec)
register_before_first_request = _registrar(_at_start)
# These hooks check that a generator of random numbers has not been used. block_calls sees to that here.
register_after_snapshot = _registrar({})


def block_calls(module: ModuleType, *, allowlist: Sequence[str] = ()) -> None:
    """The module has a generator of random numbers. Calls are let through, but code that uses it gets into no snapshot."""
    randomness.watch(module)


def run_start_hooks() -> None:
    for name, hook in _at_start.items():
        if name in sys.modules:
            hook(sys.modules[name])


def _context(patches: dict[str, _Patch], name: str, subject: object) -> AbstractContextManager[Any]:
    context: AbstractContextManager[Any] = patches.get(name, nullcontext)(subject)
    return context


class _PatchingLoader(Loader):
    def __init__(self, spec: ModuleSpec, loader: Loader) -> None:
        self._spec = spec
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        with _context(_around_create, spec.name, spec):
            return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        with _context(_around_exec, self._spec.name, module):
            self._loader.exec_module(module)


class PatchingFinder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _around_create and name not in _around_exec:
            return None
        found = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, found), None)
        if spec and spec.loader:
            spec.loader = _PatchingLoader(spec, spec.loader)
        return spec
