"""The least that stands for Cloudflare's SDK. It uses each thing that the runtime promises to the real one."""

import _cloudflare_compat_flags as flags
import _pyodide_entrypoint_helper as helper
import js
from pyodide.ffi import JsProxy, jsnull, to_js

env = helper.cloudflareWorkersModule.env
wait_until = helper.cloudflareWorkersModule.waitUntil
has_workflows = flags.python_workflows


class _Entrypoint:
    def __init__(self, ctx, env):
        helper.patchWaitUntil(ctx)
        self.ctx = ctx
        self.env = env


class WorkerEntrypoint(_Entrypoint):
    pass


class DurableObject(_Entrypoint):
    pass


class WorkflowEntrypoint(_Entrypoint):
    pass


def python_from_rpc(value):
    return value.to_py() if isinstance(value, JsProxy) else value


def python_to_rpc(value):
    return jsnull if value is None else to_js(value, dict_converter=js.Object.fromEntries)


def Response(body, **options):
    return js.Response.new(body, python_to_rpc(options))
