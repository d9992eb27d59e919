"""Keeps random state out of a snapshot, where every process of the Worker would share it."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

import _hearth_js

# How many of the interpreter's draws of random bytes do no harm.
_harmless_draws = 0
# How to read each watched generator's state, and what that was.
_generators: list[tuple[Callable[[], object], bytes]] = []


@contextmanager
def harmless() -> Iterator[None]:
    global _harmless_draws
    harmful = _hearth_js.draws - _harmless_draws
    try:
        yield
    finally:
        _harmless_draws = _hearth_js.draws - harmful


def excuse_all() -> None:
    global _harmless_draws
    _harmless_draws = _hearth_js.draws


def watch(module: ModuleType) -> None:
    """Notes the state of a module's own generator, by the name that the standard library or NumPy has for it."""
    if read := getattr(module, "getstate", None) or getattr(module, "get_state", None):
        _generators.append((read, pickle.dumps(read())))


def has_been_used() -> bool:
    return _hearth_js.draws > _harmless_draws or any(pickle.dumps(read()) != state for read, state in _generators)
