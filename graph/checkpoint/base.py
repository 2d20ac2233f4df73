"""What the savers on both engines share."""

import random
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from toolrig.tools.store.engines.base import Engine


class OnEngine(BaseCheckpointSaver[str]):
    """Gives a sync saver its async methods."""

    engine: Engine

    async def aget_tuple(self, *args: Any, **kwargs: Any) -> Any:
        return await self.engine.run(partial(self.get_tuple, *args, **kwargs))

    async def aput(self, *args: Any, **kwargs: Any) -> Any:
        return await self.engine.run(partial(self.put, *args, **kwargs))

    async def aput_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        await self.engine.run(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await self.engine.run(self.delete_thread, thread_id)

    async def aget_delta_channel_history(self, **kwargs: Any) -> Any:
        return await self.engine.run(partial(self.get_delta_channel_history, **kwargs))

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for checkpoint in await self.engine.run(lambda: [*self.list(*args, **kwargs)]):
            yield checkpoint

    def get_next_version(self, current: Any, channel: None) -> Any:
        # The stock version is 50 characters long, and each checkpoint holds a dozen.
        return f"{int(str(current or 0).partition('.')[0]) + 1:08}.{random.getrandbits(32):08x}"
