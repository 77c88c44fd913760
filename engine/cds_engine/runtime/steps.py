"""Steps: model calls, program runs and checks. Each is logged, blocked by a pause, and read from the log on resume."""

from collections.abc import Awaitable, Callable

from cds_engine.errors import CdsError
from cds_engine.runtime.recorder import Recorder


class StepRunner:
    """Runs the steps of one pass of a method over a turn, and rejects duplicate keys."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._used_keys: set[str] = set()

    async def run[T](
        self, key: str, logged: T | None, execute: Callable[[], Awaitable[T]], *, ignores_pause: bool = False
    ) -> T:
        """Return `logged`, the step's result in the log, or else `execute` the step, which logs its result."""
        if key in self._used_keys:
            raise CdsError(f"Duplicate step key {key!r}: two calls of one role in one round need different labels.")
        self._used_keys.add(key)
        if logged is not None:
            return logged
        if not ignores_pause:
            await self._recorder.wait_until(lambda turn: turn.may_work)
        return await execute()
