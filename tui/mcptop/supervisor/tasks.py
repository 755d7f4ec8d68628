"""Owns the supervisor's asyncio tasks, so that none is forgotten and none fails unseen."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            task.get_loop().call_exception_handler({"message": "task failed", "exception": error})

    async def end_all(self) -> None:
        """Cancels every task and waits for it, including tasks that are started meanwhile."""
        while tasks := list(self._running):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
