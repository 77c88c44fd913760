"""Make SIGTERM and a closed terminal end a command as SIGINT does: calls in flight are billed and saved first."""

import errno
import signal
import sys
from collections.abc import Buffer, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
lazy import asyncio


@contextmanager
def handle_hangup() -> Iterator[None]:
    """Forward SIGHUP as SIGTERM, unless it is ignored, as under `nohup`. Discard output to a closed terminal."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            if stream.isatty():
                file: Any = getattr(stream.buffer, "raw", stream.buffer)
                file.write = partial(_write_to_terminal, file.write)
    is_forwarded = False
    # Windows has no SIGHUP, and only the main thread can set a handler.
    with suppress(AttributeError, ValueError):
        if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
            is_forwarded = True
    try:
        yield
    finally:
        if is_forwarded:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)


def _write_to_terminal(write: Callable[[Buffer], int], data: Buffer) -> int:
    # Writes fail before SIGHUP arrives. The error would abort an event listener, or Textual's writer thread.
    try:
        return write(data)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return memoryview(data).nbytes


def run_until_terminated[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but SIGTERM also cancels `coroutine` and then raises `KeyboardInterrupt`."""

    async def run_with_handler() -> T:
        task = asyncio.current_task()
        assert task
        with suppress(NotImplementedError, RuntimeError):
            # A second signal must not interrupt the cleanup.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: task.cancelling() or task.cancel())
        result = await coroutine
        if task.cancelling():  # Textual suppresses the cancellation.
            raise asyncio.CancelledError
        return result

    try:
        return asyncio.run(run_with_handler())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
