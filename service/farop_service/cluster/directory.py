"""Finds a replica by its name. Ray knows which ones live, those that are retired and still hold tensors included."""

import asyncio
from typing import Any

import ray
from ray import serve
from ray.exceptions import ActorDiedError, GetTimeoutError, RayActorError

from farop.protocol.errors import Unavailable
from farop.protocol.replicas import PREFIX
from farop_service.lru import Lru

_NAMESPACE = "serve"
_REMEMBERED = 4096
_ANSWER_SECONDS = 10
_ATTEMPTS = 20


class Directory:
    def __init__(self) -> None:
        tag = serve.get_replica_context().replica_tag
        self.own_name = PREFIX + tag
        # The replicas' actors have names that differ only in the tag at their end.
        self._actor_prefix = str(ray.get_runtime_context().get_actor_name()).removesuffix(tag)
        ray.get_actor(self._actor_prefix + tag, _NAMESPACE)  # If not even this one is found, all would seem dead.
        self._urls: Lru[str, str] = Lru(_REMEMBERED)

    async def url(self, name: str, afresh: bool = False) -> str | None:
        """None if it has ended. Unless `afresh`, that may not be known yet."""
        if afresh or (url := self._urls.get(name)) is None:
            url = await self._look_up(name)
            self._urls.put(name, url)
        return url or None

    async def _look_up(self, name: str) -> str:
        for _ in range(_ATTEMPTS):
            try:
                return await asyncio.to_thread(self._ask, name.removeprefix(PREFIX))
            except ActorDiedError:
                return ""
            except RayActorError:  # Ray has lost touch with it, and will soon know why.
                await asyncio.sleep(0.25)
            except GetTimeoutError:
                break
        raise Unavailable(f"{name} does not answer", "replica_unreachable")

    def _ask(self, tag: str) -> str:
        try:
            actor = ray.get_actor(self._actor_prefix + tag, _NAMESPACE)
        except ValueError:
            return ""
        return str(ray.get(actor.__ray_call__.remote(_own_url), timeout=_ANSWER_SECONDS))


def _own_url(_: object) -> Any:
    replica: Any = serve.get_replica_context().servable_object
    return replica.url
