"""`solve` and `solve_async`: the single-call API."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import wraps
from typing import Any

from cds_engine.core.events import Event
from cds_engine.core.model_spec import DEFAULT_KEY_VARIABLE, ModelSpec
from cds_engine.core.settings import Settings
from cds_engine.core.validation import validated
from cds_engine.core.values import Attachment, Outcome
from cds_engine.errors import CdsError
from cds_engine.models.base import Model
from cds_engine.models.pool import ModelPool
from cds_engine.runtime.context import Context
from cds_engine.runtime.method_registry import Method, load_method
from cds_engine.runtime.result import Result
from cds_engine.runtime.session import Session


class RunFailed(CdsError):
    """A run ended with status "error". `result` contains its usage and the id of the session to resume."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return self.result.note


async def solve_async(
    question: str,
    *,
    model: str | ModelSpec | Model = "local",
    api_base: str | None = None,
    method: str | Method = "cds",
    attachments: Sequence[Attachment] = (),
    on_event: Callable[[Event], object] | None = None,
    save: bool = True,
    **settings: Any,
) -> Result:
    """Solve a question. Further keywords are fields of `Settings`. Raises RunFailed if the run fails."""
    if "api_key" in settings:
        raise CdsError(f"API keys come from the environment: the provider's variable, or {DEFAULT_KEY_VARIABLE}.")
    if inspect.iscoroutinefunction(on_event):
        raise CdsError("'on_event' must be a plain function. To await between events, iterate a Session's run.")
    if not (isinstance(method, str) or callable(method)):
        raise CdsError("'method' must be a method's name, or an async function from a Context to an Outcome.")
    name = method if isinstance(method, str) else getattr(method, "__name__", "custom")
    validated_settings = validated(
        Settings, {**settings, "model": _normalize_model_argument(model, api_base), "method": name}
    )
    run_method = load_method(method) if isinstance(method, str) else method
    cause: Exception | None = None

    async def run_and_capture_error(ctx: Context) -> Outcome:
        nonlocal cause
        try:
            return await run_method(ctx)
        except Exception as error:
            cause = error
            raise

    async with (
        ModelPool(*([model] if isinstance(model, Model) else [])) as models,
        Session(validated_settings, models=models, methods={name: run_and_capture_error}, save=save) as session,
    ):
        run = session.ask(question, attachments)
        async for event in run:
            if on_event:
                on_event(event)
        result = await run
    if result.status == "error":
        # A CdsError has a sufficient message. An exception from a custom model or method needs its traceback.
        raise RunFailed(result) from None if isinstance(cause, CdsError) else cause
    return result


def _normalize_model_argument(model: object, api_base: str | None) -> object:
    if isinstance(model, Model):
        if api_base:
            raise CdsError("'api_base' goes with a model's id; a Model instance sets its own URL.")
        return model.name
    if not isinstance(model, str | ModelSpec):
        raise CdsError("'model' must be an id such as 'local', a ModelSpec, or an instance of a subclass of Model.")
    return {**({"id": model} if isinstance(model, str) else dict(model)), "api_base": api_base} if api_base else model


def _make_blocking[**P](async_function: Callable[P, Coroutine[Any, Any, Result]]) -> Callable[P, Result]:
    @wraps(async_function, assigned=("__annotations__",))
    def solve(*args: P.args, **kwargs: P.kwargs) -> Result:
        """Like `solve_async`, but blocking. It also works inside a running event loop, such as a notebook's."""
        cancellation: Future[None] = Future()

        async def run_until_cancelled() -> Result:
            task = asyncio.create_task(async_function(*args, **kwargs))
            asyncio.wrap_future(cancellation).add_done_callback(lambda _: task.cancel())
            return await task

        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(copy_context().run, asyncio.run, run_until_cancelled()).result()
            except BaseException:
                # After an interrupt, this stops the run and saves it before the thread is joined.
                cancellation.set_result(None)
                raise

    solve.__qualname__ = solve.__name__
    return solve


solve = _make_blocking(solve_async)
