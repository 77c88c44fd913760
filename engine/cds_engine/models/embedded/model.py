"""The `Model` implementation that runs llama.cpp in a child process."""

import asyncio
import json
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Any

from cds_engine.core.messages import Message
from cds_engine.core.model_spec import ModelSpec, Prices
from cds_engine.core.usage import Usage
from cds_engine.models import chat_completions
from cds_engine.models.base import End, Model, ModelError, Piece, ProgressCallback, Request, Text
from cds_engine.models.capabilities import find_capabilities
from cds_engine.models.embedded import catalog
from cds_engine.models.embedded.prefix_cache import load_prefix
from cds_engine.models.embedded.process import ServerProcess
from cds_engine.models.openai_compatible import CompatibleModel

FEW_SHOT_PARAMETER_LIMIT = 3e9
"""A model of an unknown family gets few-shot examples below this parameter count."""


class EmbeddedModel(Model):
    concurrent = False

    def __init__(self, spec: ModelSpec) -> None:
        self.name = catalog.get_display_name(catalog.source_of(spec.id))
        self.context_window = spec.context_window
        self.max_output = spec.max_output or self.max_output
        self.capabilities = find_capabilities(spec, self.name, thinking_switch=True)
        self._spec = spec
        self._start_lock = asyncio.Lock()
        self._slot_lock = asyncio.Lock()
        self._process: ServerProcess | None = None
        self._server: CompatibleModel | None = None
        self._has_llguidance = False
        self._last_messages: Sequence[Message] = ()
        self._load_prefix: Callable[[dict[str, Any], bool], Awaitable[None]] | None = None
        self._warmed_prefixes: set[tuple[Message, ...]] = set()

    @property
    def needs_download(self) -> bool:
        source = catalog.source_of(self._spec.id)
        return not isinstance(source, Path) and not source.find_local_file()

    async def prepare(self, report: ProgressCallback) -> None:
        async with self._start_lock:
            if self._server and self._process and self._process.is_alive:
                return
            await self.close()
            api_key = secrets.token_urlsafe(32)
            self._process = ServerProcess(
                {"key": api_key, **self._spec.model_dump(include={"id", "context_window", "threads"})}
            )
            try:
                server_info = await self._process.wait_until_ready(report)
            except BaseException:
                await self.close()
                raise
            self.name = server_info["name"]
            self.context_window = server_info["context_window"]
            is_small = server_info["parameters"] < FEW_SHOT_PARAMETER_LIMIT
            self.capabilities = find_capabilities(self._spec, self.name, thinking_switch=True, examples=is_small)
            self._has_llguidance = server_info["llguidance"]
            self.max_output = min(self.max_output, server_info["context_window"])
            server_spec = ModelSpec(api_base=f"{server_info['address']}/v1", prices=Prices(input=0, output=0))
            self._server = CompatibleModel(server_spec, api_key=api_key, server_label=self.name)
            self._load_prefix = partial(load_prefix, server_info["address"], api_key, server_info["fingerprint"])
            self._warmed_prefixes.clear()

    async def warm(self, prefix: Sequence[Message]) -> None:
        if self._load_prefix and tuple(prefix) not in self._warmed_prefixes:
            async with self._slot_lock:
                if tuple(prefix) not in self._warmed_prefixes:
                    request = Request([*prefix, Message("user", ".")], max_tokens=1, reasoning="none")
                    await self._load_prefix(self._build_body(request), bool(self._last_messages))
                    self._warmed_prefixes.add(tuple(prefix))
                    self._last_messages = tuple(prefix)

    def slot(self) -> asyncio.Lock:
        return self._slot_lock

    async def stream(self, request: Request) -> AsyncGenerator[Piece]:
        server, process = self._server, self._process
        if not (server and process and process.is_alive):
            raise ModelError("The embedded model is not running", "passing")
        body = self._build_body(request)
        self._last_messages = tuple(request.messages)
        try:
            async with aclosing(server.stream_completion(body)) as pieces:
                async for piece in pieces:
                    # A grammar constrains every token, even if the chat template opens a thinking block.
                    yield Text(piece.text) if "grammar" in body and not isinstance(piece, End) else piece
        except ModelError as error:
            if error.kind == "passing" and await process.has_exited():
                raise ModelError(f"The embedded model stopped: {process.describe_exit_reason()}", "passing") from None
            raise

    def price(self, usage: Usage) -> float:
        return 0.0

    async def close(self) -> None:
        server, process, self._server, self._process = self._server, self._process, None, None
        if process:
            await process.stop()
        if server:
            await server.close()

    def _build_body(self, request: Request) -> dict[str, Any]:
        body = chat_completions.build_request_body(self.name, request, self.capabilities)
        if tuple(request.messages[: len(self._last_messages)]) == self._last_messages:
            # Setting id_slot skips the copy to the prompt cache, which an append-only conversation does not need.
            body["id_slot"] = 0
        if request.schema and self._has_llguidance:
            # Under response_format the model may indent, which doubles the tokens of a short reply.
            # Without "lenient", one keyword that llguidance does not support disables the entire constraint.
            schema = {**request.schema, "x-guidance": {"whitespace_flexible": False, "lenient": True}}
            del body["response_format"]
            body["grammar"] = f"%llguidance {{}}\nstart: %json {json.dumps(schema)}"
            body["chat_template_kwargs"] = {"enable_thinking": False}
        elif request.block_info and self._has_llguidance and not body["chat_template_kwargs"]["enable_thinking"]:
            # A small model would otherwise guess the result before the block.
            opening_fence = json.dumps(f"```{request.block_info}\n")
            body["grammar"] = f"%llguidance {{}}\nstart: REPLY\nREPLY: {opening_fence} /(?s:.*)/"
        return body
