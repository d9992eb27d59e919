from urllib.parse import urlsplit

from workers import DurableObject, Request, Response, WorkerEntrypoint


class Counter(DurableObject):
    async def add(self) -> int:
        count: int = (await self.ctx.storage.get("count") or 0) + 1
        await self.ctx.storage.put("count", count)
        return count


class Default(WorkerEntrypoint):
    async def fetch(self, request: Request) -> Response:
        path = urlsplit(request.url).path
        count = await self.env.COUNTERS.getByName(path).add()
        return Response(f"{path} has had {count} visits\n")
