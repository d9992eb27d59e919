"""Finds a Worker's classes, and calls their methods for js/entrypoints.ts."""

import asyncio
import inspect
import json
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

_BASES = ("DurableObject", "WorkerEntrypoint", "WorkflowEntrypoint")
# The handlers of an entrypoint. They may also take env and ctx.
_EVENTS = ("fetch", "scheduled", "queue", "tail")
# These get JavaScript's values as they are.
_OBJECT_EVENTS = ("alarm", "webSocketMessage", "webSocketClose", "webSocketError")

_main = ""
_flags: dict[str, bool] = {}
_sdk: Any = None


@dataclass
class _Method:
    name: str
    converts_arguments: bool = True
    # A handler need not take all its arguments. It gets env and ctx after them, as far as it needs more.
    max_arguments: int | None = None
    min_arguments: int = 0


@dataclass
class _Export:
    base: str
    construct: Callable[[Any, Any], Any]
    methods: dict[str, _Method]


_exports: dict[str, _Export] = {}


def configure(main: str, flags: dict[str, bool]) -> None:
    global _main, _flags
    _main = main
    _flags = flags


def _describe_handler(name: str, function: Callable[..., Any], converts_arguments: bool) -> _Method:
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    takes_any = any(p.kind == p.VAR_POSITIONAL for p in parameters)
    needed = sum(p.default is p.empty for p in positional)
    return _Method(name, converts_arguments, None if takes_any else len(positional), needed)


def _describe_class(cls: type, base: str) -> _Export:
    handlers = {
        "WorkerEntrypoint": _EVENTS,
        "DurableObject": ("fetch", *_OBJECT_EVENTS),
        "WorkflowEntrypoint": ("run",) if _flags["python_workflows"] else (),
    }[base]
    methods = {}
    for name in dir(cls):
        function = getattr(cls, name, None)
        if name.startswith("_") or not callable(function) or inspect.isclass(function):
            continue
        event = name if _flags["python_no_global_handlers"] else name.removeprefix("on_")
        if event in handlers:
            takes_self = not isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod)
            methods[event] = _describe_handler(
                name, partial(function, None) if takes_self else function, event in _EVENTS
            )
        else:
            methods[name] = _Method(name)
    return _Export(base, cls, methods)


def _describe_functions(module: ModuleType) -> _Export:
    """A Worker could once be functions, such as on_fetch. Those are always offered env and ctx."""
    methods = {
        event: replace(_describe_handler(f"on_{event}", function, converts_arguments=False), min_arguments=3)
        for event in _EVENTS
        if (function := getattr(module, f"on_{event}", None))
    }
    return _Export("WorkerEntrypoint", lambda _ctx, _env: module, methods)


def _import_main() -> ModuleType:
    try:
        return import_module(_main)
    except ModuleNotFoundError as error:
        if error.name == "src":
            error.add_note('The folder of the main module is the root of imports. Leave out "src.".')
        raise


@cache
def load() -> str:
    """Imports the main module, and describes its exports as JSON."""
    global _sdk
    module = _import_main()
    _sdk = import_module("workers")
    for name in getattr(module, "__all__", None) or dir(module):
        value = getattr(module, name)
        for base in _BASES:
            parent = getattr(_sdk, base)
            if (
                not name.startswith("_")
                and inspect.isclass(value)
                and issubclass(value, parent)
                and value is not parent
            ):
                _exports["default" if name == "Default" else name] = _describe_class(value, base)
    functions = _describe_functions(module)
    if functions.methods and not _flags["python_no_global_handlers"]:
        _exports.setdefault("default", functions)
    if not _exports:
        raise TypeError(
            f"The module {_main} ({module.__file__}) exports nothing. Add: class Default(WorkerEntrypoint), with a fetch method"
        )
    return json.dumps({name: {"base": found.base, "methods": list(found.methods)} for name, found in _exports.items()})


def construct(name: str, ctx: Any, env: Any) -> Any:
    return _exports[name].construct(ctx, env)


async def _run(target: Any, method: _Method, arguments: tuple[Any, ...], extra: tuple[Any, ...] = ()) -> Any:
    if method.converts_arguments:
        arguments = tuple(map(_sdk.python_from_rpc, arguments))
    arguments += extra[: max(method.min_arguments - len(arguments), 0)]
    result = getattr(target, method.name)(*arguments[: method.max_arguments])
    if inspect.isawaitable(result):
        result = await result
    return _sdk.python_to_rpc(result)


def _start(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Returns the result, or a task if it has to wait. Each turn of the loop takes a switch of stacks."""
    task = asyncio.Task(coroutine, loop=asyncio.get_event_loop(), eager_start=True)
    return task.result() if task.done() else task


def call(name: str, target: Any, method: str, *arguments: Any) -> Any:
    return _start(_run(target, _exports[name].methods[method], arguments))


def call_new(name: str, ctx: Any, env: Any, method: str, *arguments: Any) -> Any:
    export = _exports[name]
    target = export.construct(ctx, env)
    return _start(_run(target, export.methods[method], arguments, (getattr(target, "env", env), ctx)))
