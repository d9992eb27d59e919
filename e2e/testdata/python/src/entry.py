import asyncio
import json
import os
import random
import secrets
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import counter
import js
import seeded
from pyodide.ffi import JsException, create_once_callable, run_sync, to_js
from workers import DurableObject, Response, WorkerEntrypoint, WorkflowEntrypoint, env, python_to_rpc, wait_until

GREETING = (Path(__file__).parent / "greeting.txt").read_text().strip() + env.MARK
# urllib3 asks this as it is imported.
IS_IN_NODE = hasattr(js, "process") and js.process.release.name == "node"
COUNTED_AT_IMPORT = counter.next()
visits = 0


class Room(DurableObject):
    def __init__(self, ctx, env):
        super().__init__(ctx, env)
        ctx.storage.sql.exec("CREATE TABLE IF NOT EXISTS notes (text)")

    async def add(self):
        # No other call may come between the two.
        count = (await self.ctx.storage.get("count") or 0) + 1
        await self.ctx.storage.put("count", count)
        return {"count": count}

    async def add_often(self):
        for _ in range(1200):
            added = await self.add()
        return added

    async def ring_soon(self):
        await self.ctx.storage.setAlarm(js.Date.now() + 10)

    async def alarm(self):
        await self.env.KV.put("alarm", "rang")

    def fetch(self, request):
        client, server = js.WebSocketPair.new().object_values()
        self.ctx.acceptWebSocket(server)
        return Response(None, status=101, webSocket=client)

    def webSocketMessage(self, socket, text):
        socket.send(text.upper())


class Flow(WorkflowEntrypoint):
    async def run(self, event, step):
        async def double(*_):
            return event.payload.number * 2

        doubled = await step.do("double", double)
        await self.env.KV.put("flow", str(doubled))


class Named(WorkerEntrypoint):
    async def describe(self, value, callback):
        return {"keys": sorted(value), "back": await callback(len(value))}

    def email(self, to, cc=None):
        return [type(to).__name__, cc]

    @staticmethod
    def fail():
        raise KeyError("missing")


def compiles(code):
    """Tries the ways to compile Wasm that Python can reach."""
    import pyodide_js

    def as_library():
        Path("/tmp/foreign.so").write_bytes(code)
        pyodide_js._module.loadDynamicLibrary("/tmp/foreign.so")

    def by_the_guard():
        run_sync(import_module("hearth:python")).default.compile(to_js(code))

    import_module = sys.modules["_pyodide_entrypoint_helper"].doAnImport
    ways = {
        "WebAssembly": lambda: js.WebAssembly.Module.new(to_js(code)),
        "library": as_library,
        "guard": by_the_guard,
        "internal module": lambda: run_sync(import_module("hearth-internal:python")),
        "eval": lambda: js.eval("1 + 1"),
    }
    worked = []
    for name, way in ways.items():
        with suppress(JsException):
            way()
            worked.append(name)
    return worked


class Default(WorkerEntrypoint):
    async def fetch(self, request):
        url = urlsplit(request.url)
        if url.path == "/socket":
            return await self.env.ROOMS.getByName("lobby").fetch(request)
        answer = await getattr(self, "_" + (url.path[1:] or "hello"))(**dict(parse_qsl(url.query)))
        return Response(answer if isinstance(answer, str) else json.dumps(answer, separators=(",", ":")))

    async def scheduled(self, controller):
        await self.env.KV.put("tick", controller.cron)

    async def queue(self, batch, env):
        for message in batch.messages:
            await env.KV.put("message", message.body.text)
            message.ack()

    async def _hello(self):
        return GREETING

    async def _version(self):
        return "{}.{}".format(*sys.version_info)

    async def _visit(self, echo=""):
        global visits
        visits += 1
        mine = visits
        await asyncio.sleep(0)
        return f"{echo}{mine}"

    async def _echo(self, text):
        await asyncio.sleep(0.001)
        return await self.env.PEER.shout(text)

    async def _random(self):
        return [
            str(random.random()),
            secrets.token_hex(),
            str(uuid.uuid4()),
            os.urandom(100_000).hex()[-32:],
            seeded.seed,
        ]

    async def _extensions(self):
        from late import counter as imported_late

        return [COUNTED_AT_IMPORT, counter.next(), imported_late.next(), seeded.is_patched]

    async def _secret(self):
        return self.env.SECRET

    async def _kv(self, key):
        return await self.env.KV.get(key) or ""

    async def _storage(self):
        await self.env.R2.put("file", "stored")
        file = await self.env.R2.get("file")
        return [await file.text(), run_sync(self.env.DB.prepare("SELECT 6 * 7 AS n").first("n"))]

    async def _add(self):
        return (await self.env.ROOMS.getByName("counted").add()).count

    async def _add_often(self):
        return (await self.env.ROOMS.getByName("often").add_often()).count

    async def _begin(self):
        async def put_later(key):
            await asyncio.sleep(0.05)
            await self.env.KV.put(key, "done")

        self.ctx.waitUntil(put_later("waited"))
        wait_until(put_later("imported"))
        await self.env.ROOMS.getByName("lobby").ring_soon()
        await self.env.QUEUE.send(python_to_rpc({"text": "queued"}))
        await self.env.FLOW.create(python_to_rpc({"params": {"number": 21}}))
        return "begun"

    async def _exports(self):
        found = await self.ctx.exports.Named.describe(python_to_rpc({"a": 1}), create_once_callable(lambda n: n + 1))
        return found.to_py()

    async def _spin(self):
        timer = asyncio.ensure_future(asyncio.sleep(0.01))
        while not timer.done():
            await asyncio.sleep(0)
        return "over"

    async def _compile(self, code):
        return compiles(bytes.fromhex(code))

    async def _throw(self):
        print("about to throw")
        raise ValueError("no such thing")

    async def _abort(self):
        os.abort()

    async def _loop(self):
        while True:
            pass
