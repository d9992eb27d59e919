"""What runs before a snapshot is made, and after one is restored. js/main.ts calls this."""

import gc
import json
import os
import random
import site
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import _hearth_js
from _cloudflare import import_patch_manager
from pyodide import webloop

from . import entrypoints, randomness
from .leading_imports import leading_imports

_ROOT = Path("/session/metadata")
_PACKAGES = _ROOT / "python_modules"

# The SDK and tracebacks import these when they are first needed. A request would wait while they are compiled.
_IMPORTED_LATE = ("http.client", "encodings.idna", "traceback", "unicodedata")

# Pyodide expects Python to hold this function when a snapshot is made.
_PYODIDES_SCHEDULER = webloop.scheduleCallback

_imports: Iterator[None]


def prepare(settings_json: str) -> None:
    """Sets the interpreter up. No code of the upload runs yet."""
    global _imports
    settings = json.loads(settings_json)
    entrypoints.configure(settings["main"], settings["flags"])
    webloop.scheduleCallback = _hearth_js.schedule
    sys.meta_path.insert(0, import_patch_manager.PatchingFinder())
    sys.path += [str(_ROOT), str(_PACKAGES)]
    if not settings["flags"]["python_workers_force_new_vendor_path"]:
        sys.path.append(str(_ROOT / "vendor"))
    _find_libraries()
    for name in _IMPORTED_LATE:
        import_module(name)
    # Looking for this folder would take random bytes, and write a file.
    tempfile.tempdir = "/tmp"
    # This module makes a key for child processes, and there can be none.
    import_patch_manager.register_exec_patch("multiprocessing.process", lambda _: randomness.harmless())
    randomness.excuse_all()
    randomness.watch(random)
    _imports = _import_all() if settings["is_whole"] else _import_leading(settings["main"])


def _find_libraries() -> None:
    # pywrangler puts there the libraries that several extensions share.
    os.environ["LD_LIBRARY_PATH"] += f":{_PACKAGES / 'lib'}"


_has_read_path_files = False


def _read_path_files() -> None:
    """Runs the .pth files of the packages. The SDK has one, which registers its patches."""
    global _has_read_path_files
    if not _has_read_path_files:
        site.addsitedir(str(_PACKAGES))
        _has_read_path_files = True


def _import_all() -> Iterator[None]:
    _read_path_files()
    entrypoints.load()
    yield


def _import_leading(main: str) -> Iterator[None]:
    _read_path_files()
    import_module("workers")
    yield
    for name, importers in leading_imports(_ROOT, main):
        import_module(name)
        # It has imported a module that imports it, and the two have then run in the wrong order.
        if any(importer in sys.modules for importer in importers):
            return
        yield


def import_next() -> bool:
    """Goes on to the next point at which a snapshot could be made, if there is one."""
    return next(_imports, False) is None


def find_obstacle() -> str | None:
    """Says what Python has done that a snapshot cannot hold, in words that follow "the top-level code"."""
    # A search for packages, as pydantic makes, leaves the standard library's archive open in a cache.
    if metadata := sys.modules.get("importlib.metadata"):
        metadata.MetadataPathFinder.invalidate_caches()
    # Garbage may hold JavaScript's objects.
    gc.collect()
    return "uses random numbers" if randomness.has_been_used() else None


def resume() -> None:
    # Later collections need not look at all that the imports have made.
    gc.freeze()
    _find_libraries()
    random.seed()
    import_patch_manager.run_start_hooks()
    _read_path_files()
